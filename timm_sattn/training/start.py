"""The model that a run starts from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import timm
import torch
from timm.models import group_parameters
from timm.utils import random_seed
from torch import Tensor, nn

from timm_sattn.console import note
from timm_sattn.data.dataset import Dataset
from timm_sattn.errors import SattnError, some
from timm_sattn.models.fine_grained.base import FineGrainedModel
from timm_sattn.models.fine_grained.probe import PROBE, BilinearProbe, width_for
from timm_sattn.models.fine_grained.registry import backbone_of, for_fitted_head
from timm_sattn.models.gating import add_gates
from timm_sattn.models.low_rank import with_rank, without_rank
from timm_sattn.models.registered import has_gate_argument
from timm_sattn.models.traits import has_attention
from timm_sattn.storage.model_config import ModelConfig
from timm_sattn.storage.model_folder import load_model
from timm_sattn.tasks import Task
from timm_sattn.tasks.labels import class_order
from timm_sattn.training.recipe import NO_GATE, Recipe


@dataclass(frozen=True)
class Start:
    model: Any
    #: The arguments that rebuild it.
    args: dict[str, Any]
    #: The data's task, as this model carries it out.
    task: Task
    #: Whether its head knows nothing yet.
    new_head: bool
    #: The classes that are new to a head which knows others.
    new_classes: Sequence[int] = ()
    #: What it was fine-tuned at, if it was.
    input_size: tuple[int, int, int] | None = None


def load_start(recipe: Recipe, dataset: Dataset) -> Start:
    """The recipe's model, with a head for the data."""
    random_seed(recipe.seed)
    labels = dataset.classes
    args = without_rank(recipe.model_kwargs)
    backbone = backbone_of(recipe.model, args)
    if "gate" in args and timm.is_model(recipe.model) and not has_gate_argument(backbone):
        note(f"{recipe.model} has no Streamlined gate, so gate={args.pop('gate')} does not apply.")
    if recipe.pretrained and recipe.sattn.head != "random":
        args |= for_fitted_head(recipe.model, args)
    if recipe.input_size and recipe.input_size[0] != 3:
        args["in_chans"] = recipe.input_size[0]

    def load() -> tuple[Any, ModelConfig]:
        # With its own head, since timm checks the checkpoint's keys only then.
        dropout = {"drop_rate": recipe.drop or None, "drop_path_rate": recipe.drop_path}
        return load_model(recipe.model, recipe.pretrained, to_train=True, **{**dropout, **args})

    model, config = load()
    task = dataset.task.for_model(getattr(model, "max_length", None))
    task.length_of(sample.label for sample in dataset.samples)
    size = recipe.input_size[1:] if recipe.input_size else (recipe.img_size, recipe.img_size)
    cfg = config.pretrained_cfg
    if (
        recipe.sattn.probe
        and not (size[0] or config.timm_sattn.data)
        and max(cfg["input_size"]) > 256
    ):
        size = (224, 224)
    if cfg.get("fixed_input_size") and size[0] and size != tuple(cfg["input_size"][1:]):
        args["img_size"] = list(size)
        model, config = load()
        model.pretrained_cfg["input_size"] = (cfg["input_size"][0], *size)
    known = (
        recipe.pretrained and config.num_classes and not getattr(model, "untrained_heads", False)
    )
    new_head = not known or labels not in (config.labels, config.class_names)
    tuned = bool(recipe.pretrained and config.timm_sattn.data)
    old, places = dict(model.named_parameters()), _places(config, labels) if tuned else {}
    if new_head:
        model.reset_classifier(len(labels))
    if hasattr(model, "set_levels"):
        args["levels"] = _levels(dataset)
        if args["levels"] != model.levels:
            model.set_levels(args["levels"])
    if new_head and places:
        _keep_rows(model, old, places, config.num_classes)
        note(f"Kept the head's rows for {len(places):,} of the {len(labels):,} classes.")
    elif new_head and tuned:
        note(f"Replaced the {config.num_classes}-class head and its labels: {len(labels)} now.")
    if recipe.grad_checkpointing:
        model.set_grad_checkpointing()
    args = config.model_args | args
    if (gate := recipe.sattn.gate or NO_GATE) != NO_GATE:
        add_gates(model, gate)
        args |= {"backbone": config.architecture, "gate": gate}
    elif recipe.sattn.gate and has_attention(model):
        raise SattnError(f"{recipe.model} has gates already. Start from the plain network.")
    if recipe.sattn.probe and not isinstance(model, BilinearProbe):
        model, args = _as_probe(model, args, len(labels))
    _freeze(with_rank(model, recipe.model_kwargs.get("rank")), recipe)
    new_classes = [number for number in range(len(labels)) if places and number not in places]
    own_size = (
        (args.get("in_chans", cfg["input_size"][0]), *cfg["input_size"][1:]) if tuned else None
    )
    return Start(model, args, task, new_head and not places, new_classes, own_size)


def _places(config: ModelConfig, labels: Sequence[str]) -> dict[int, int]:
    """The model's number for each of the data's classes that it knows."""
    numbers = {
        name: n for names in (config.labels, config.class_names) for n, name in enumerate(names)
    }
    return {number: numbers[name] for number, name in enumerate(labels) if name in numbers}


@torch.no_grad()
def _keep_rows(
    model: Any, old: Mapping[str, Tensor], places: Mapping[int, int], count: int
) -> None:
    """Fill a new head from the old one. A new class starts as the mean of the old ones."""
    for name, new in model.named_parameters():
        before, classes = old.get(name, new), model.num_classes
        if before is not new and (len(before) - count, *before.shape[1:]) == (
            len(new) - classes,
            *new.shape[1:],
        ):
            new[:classes], new[classes:] = before[:count].mean(0), before[count:]  # A string's end.
            new[list(places)] = before[list(places.values())]


def _as_probe(network: Any, args: dict[str, Any], classes: int) -> tuple[nn.Module, dict[str, Any]]:
    if isinstance(network, FineGrainedModel):
        raise SattnError("A probe needs a plain backbone, and this model wraps one. Name that one.")
    if getattr(network, "max_length", None):
        raise SattnError("A probe cannot read strings. Leave out --recipe probe.")
    network.reset_classifier(0)
    cfg = network.pretrained_cfg
    model = BilinearProbe(network, width=width_for(network, classes), num_classes=classes)
    model.pretrained_cfg = cfg | {
        "architecture": PROBE,
        "classifier": "heads.0",
        "first_conv": None,
    }
    return model, {"backbone": {"model_name": cfg["architecture"], **args}}


def _levels(dataset: Dataset) -> list[list[int]]:
    """For each coarser level, the number of each class's group."""
    note(f"Coarser label levels: {some(dataset.levels) or 'none, so there is one branch'}.")
    levels = []
    for groups in dataset.levels.values():
        numbers = {group: n for n, group in enumerate(class_order(groups.values()))}
        levels.append([numbers[groups[label]] for label in dataset.classes])
    return levels


def _freeze(model: nn.Module, recipe: Recipe) -> None:
    """Train only the later stages, if the recipe says so."""
    if recipe.sattn.freeze:
        matcher = model.group_matcher(coarse=True)  # type: ignore[operator]
        stages = list(group_parameters(model, matcher, return_values=True).values())
        for stage in stages[: min(recipe.sattn.freeze, len(stages) - 1)]:
            for parameter in stage:
                parameter.requires_grad_(False)
