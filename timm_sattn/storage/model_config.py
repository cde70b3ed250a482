"""A model folder's `config.json`: timm's fields, and our record of how the weights came about."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from torch import nn

from timm_sattn.data.credits import credit_of
from timm_sattn.data.dataset import Dataset, fingerprint
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.errors import SattnError
from timm_sattn.metrics import Scores

Config = dict[str, Any]
FORMAT = 1
NON_COMMERCIAL = "non-commercial-research"
# How a model is trained, as opposed to what it is.
_TRAINING_ARGS = {"rank", "num_classes", "drop_rate", "drop_path_rate", "drop_block_rate"}


def describe_data(dataset: Dataset) -> dict[str, Any]:
    """A data set, before anything is held out or skipped. It names no path."""
    return {
        "name": dataset.name,
        "known": dataset.known,
        "fingerprints": {split: fingerprint(images) for split, images in dataset.splits.items()},
    }


def new_config(
    model: nn.Module,
    model_args: Mapping[str, Any],
    labels: Sequence[str],
    preprocessing: Preprocessing,
    training: Mapping[str, Any],
) -> Config:
    """The config of a model that was fine-tuned from `model`'s own pretrained weights.

    `training` holds at least `data`, from `describe_data`, and `recipe`.
    """
    base: Config = model.pretrained_cfg  # type: ignore[assignment]
    # The recipe's `model` may be a path on the user's machine, and this file gets published.
    recipe = {key: value for key, value in training["recipe"].items() if key != "model"}
    data, pretrained = training["data"], recipe.get("pretrained", True)
    licence = base.get("license") if pretrained else None
    if data["known"] and credit_of(data["name"]).non_commercial:
        licence = NON_COMMERCIAL
    inherited = {key: base.get(key) for key in ("first_conv", "classifier", "fixed_input_size")}
    return {
        "architecture": base["architecture"],
        "num_classes": len(labels),
        "num_features": model.num_features,
        "label_names": list(labels),
        "model_args": {k: v for k, v in model_args.items() if k not in _TRAINING_ARGS},
        "pretrained_cfg": asdict(preprocessing)
        | inherited
        | {"num_classes": len(labels), "license": licence},
        "timm_sattn": {
            "format": FORMAT,
            "base_model": _base_model(base) if pretrained else None,
            **training,
            "recipe": recipe,
        },
    }


def _base_model(cfg: Config) -> str | None:
    """The Hub repository that the weights started from. A local folder is not named."""
    return cfg.get("hf_hub_id", "").partition("@")[0] or None


def registered_config(model: nn.Module) -> Config:
    """The config of a model that is registered in timm with its weights."""
    cfg: Config = model.pretrained_cfg  # type: ignore[assignment]
    sources = ("url", "file", "hf_hub_id", "hf_hub_filename", "source", "architecture", "tag")
    return {
        "architecture": cfg["architecture"],
        "num_classes": model.num_classes,
        "num_features": model.num_features,
        "pretrained_cfg": {key: value for key, value in cfg.items() if key not in sources},
        "timm_sattn": {"format": FORMAT, "base_model": _base_model(cfg)},
    }


def with_scores(config: Config, scores: Sequence[Scores]) -> Config:
    metrics = {one.split: asdict(one) for one in scores}
    return config | {"timm_sattn": config["timm_sattn"] | {"metrics": metrics}}


def check_format(record: Mapping[str, Any], where: object) -> None:
    if record.get("format", FORMAT) > FORMAT:
        raise SattnError(f"{where} was written by a newer timm-sattn. Upgrade to open it.")
