"""The model that a run starts from."""

from typing import Any

import timm
from timm.models import group_parameters
from timm.utils import random_seed
from torch import nn

from timm_sattn.console import note
from timm_sattn.data.dataset import Dataset
from timm_sattn.errors import some
from timm_sattn.models.low_rank import add_factors, without_rank
from timm_sattn.storage.model_config import ModelConfig
from timm_sattn.storage.model_folder import load_model
from timm_sattn.tasks.labels import class_order
from timm_sattn.training.recipe import Recipe


def load_start(recipe: Recipe, dataset: Dataset) -> tuple[nn.Module, dict[str, Any]]:
    """The recipe's model with a head for the data, and the arguments that rebuild it."""
    random_seed(recipe.seed)
    labels = dataset.classes
    args = without_rank(recipe.model_kwargs)
    if "gate" in args and timm.is_model(recipe.model) and "streamlined" not in recipe.model:
        note(f"{recipe.model} has no Streamlined gate, so gate={args.pop('gate')} does not apply.")
    if recipe.input_size and recipe.input_size[0] != 3:
        args["in_chans"] = recipe.input_size[0]

    def load() -> tuple[Any, ModelConfig]:
        # With its own head, since timm checks the checkpoint's keys only then.
        dropout = {"drop_rate": recipe.drop or None, "drop_path_rate": recipe.drop_path}
        return load_model(recipe.model, recipe.pretrained, to_train=True, **{**dropout, **args})

    model, config = load()
    size = recipe.input_size[1:] if recipe.input_size else (recipe.img_size, recipe.img_size)
    cfg = config.pretrained_cfg
    if cfg.get("fixed_input_size") and size[0] and size != tuple(cfg["input_size"][1:]):
        args["img_size"] = list(size)
        model, config = load()
    if labels not in (config.labels, config.class_names):
        if recipe.pretrained:
            note(f"Replaced the {model.num_classes}-class head and its labels: {len(labels)} now.")
        model.reset_classifier(len(labels))
    if hasattr(model, "set_levels"):
        args["levels"] = _levels(dataset)
        if args["levels"] != model.levels:
            model.set_levels(args["levels"])
    if recipe.grad_checkpointing:
        model.set_grad_checkpointing()
    return model, config.model_args | args


def _levels(dataset: Dataset) -> list[list[int]]:
    """For each coarser level, the number of each class's group."""
    note(f"Coarser label levels: {some(dataset.levels) or 'none, so there is one branch'}.")
    levels = []
    for groups in dataset.levels.values():
        numbers = {group: n for n, group in enumerate(class_order(groups.values()))}
        levels.append([numbers[groups[label]] for label in dataset.classes])
    return levels


def limit_training(model: nn.Module, recipe: Recipe) -> None:
    """Train only low-rank factors, or only the later stages, if the recipe says so."""
    if (rank := recipe.model_kwargs.get("rank")) is not None:
        add_factors(model, rank)
    if recipe.sattn.freeze:
        matcher = model.group_matcher(coarse=True)  # type: ignore[operator]
        stages = list(group_parameters(model, matcher, return_values=True).values())
        for stage in stages[: min(recipe.sattn.freeze, len(stages) - 1)]:
            for parameter in stage:
                parameter.requires_grad_(False)
