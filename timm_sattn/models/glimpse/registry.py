"""The registered glimpse models, and the arguments that suit a data set."""

import math
from typing import Any

import timm
from timm.models import PretrainedCfg, build_model_with_cfg, generate_default_cfgs, register_model
from torch import nn

from timm_sattn.models import catalogue
from timm_sattn.models.checkpoint import check_keys
from timm_sattn.models.glimpse.dram import Dram
from timm_sattn.models.glimpse.ram import Ram

_MODELS = {"ram": Ram, "dram": Dram}
#: The input is the image itself, shrunk to about this side if it is larger.
MAX_SIDE = 128

# Values from 0 to 1, so that what lies outside an image is black.
_UNTRAINED = PretrainedCfg(
    input_size=(3, 60, 60),
    mean=(0.0,) * 3,
    std=(1.0,) * 3,
    crop_pct=1.0,
    crop_mode="squash",
    num_classes=10,
    classifier="head",
)
default_cfgs = generate_default_cfgs(
    {**{f"{name}.untrained": _UNTRAINED for name in _MODELS}, **catalogue.cfgs_of(_MODELS)}
)
# A bare name is untrained, where timm would take a tag's shapes.
for _cfg in default_cfgs.values():
    _cfg.tags.remove("untrained")
    _cfg.tags.appendleft("untrained")


def _create(name: str, pretrained: bool, **kwargs: Any) -> nn.Module:
    if entry := catalogue.ENTRIES.get(f"{name}.{kwargs.get('pretrained_cfg')}"):
        kwargs = entry.config["model_args"] | kwargs
        if pretrained:
            entry.checked_bytes()
    return build_model_with_cfg(
        _MODELS[name],
        name,
        pretrained,
        pretrained_filter_fn=lambda state, model: check_keys(state, model, head="head."),
        kwargs_filter=("img_size",),
        **kwargs,
    )


@register_model
def ram(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """The recurrent attention model: `glimpses` of `patch` px, at `scales` scales."""
    return _create("ram", pretrained, **kwargs)


@register_model
def dram(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """The deep one. With `max_length` it reads strings, with `glimpses` for each symbol."""
    return _create("dram", pretrained, **kwargs)


def starts_from_scratch(name: str) -> bool:
    variant, _, tag = name.partition(".")
    return variant in _MODELS and timm.is_model(name) and tag in ("", "untrained")


def arguments_for(name: str, size: tuple[int, int], length: int | None) -> dict[str, Any]:
    """For an input of this size, and strings of up to this length."""
    if length and _MODELS[name.partition(".")[0]] is Dram:
        patch = max(8, min(24, round(min(size) * 0.4 / 4) * 4))
        return {"patch": patch, "scales": 3, "glimpses": 2, "max_length": length}
    # The widest square takes in most of the image, unless the patches alone soon do.
    side = max(size)
    patch = 8 if side <= 32 else 12 if side <= 96 else 16
    scales = 1 if side <= 32 else 1 + math.ceil(math.log2(0.75 * side / patch))
    return {"patch": patch, "scales": min(scales, 6), "glimpses": 6}
