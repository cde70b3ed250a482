"""The registered backbones with gates."""

from dataclasses import replace
from typing import Any

import timm
from timm.models import (
    PretrainedCfg,
    build_model_with_cfg,
    generate_default_cfgs,
    get_pretrained_cfg,
    register_model,
)
from torch import nn

from timm_sattn.errors import SattnError
from timm_sattn.layers import GATES, CbamGate, EcaGate, Gate, PaperGate, StreamlinedGate
from timm_sattn.models import catalogue
from timm_sattn.models.checkpoint import adapt_checkpoint
from timm_sattn.models.families import FAMILIES
from timm_sattn.models.gating import GATED, add_gates, install
from timm_sattn.models.low_rank import with_rank

#: The default, and torchvision's first weights, from which the Streamlined paper starts.
IMAGENET_TAGS = ("a1_in1k", "tv_in1k")
#: Each name's plain network, its gate, and the plain network's tags that it takes.
BACKBONES: dict[str, tuple[str, type[Gate], tuple[str, ...]]] = {
    "streamlined_resnet18": ("resnet18", StreamlinedGate, IMAGENET_TAGS),
    "streamlined_resnet50": ("resnet50", StreamlinedGate, IMAGENET_TAGS),
    "streamlined_resnet101": ("resnet101", StreamlinedGate, IMAGENET_TAGS),
    "streamlined_resnet152": ("resnet152", StreamlinedGate, IMAGENET_TAGS),
    "streamlined_convnext_tiny": ("convnext_tiny", StreamlinedGate, ("fb_in22k",)),
    "cbam_resnet50": ("resnet50", CbamGate, IMAGENET_TAGS),
    "eca_resnet50": ("resnet50", EcaGate, IMAGENET_TAGS),
}
_STREAMLINED_GATES = {"bounded": StreamlinedGate, "paper": PaperGate}


def _build(
    variant: str, plain: str, gate: type[Gate], pretrained: bool, **kwargs: Any
) -> nn.Module:
    def network(**args: Any) -> nn.Module:
        return install(timm.create_model(plain, **args), gate)

    rank, home = kwargs.pop("rank", None), timm.model_entrypoint(plain).__module__
    features = {
        k: v for f in FAMILIES if f.network.__module__ == home for k, v in f.features.items()
    }
    options: Any = {"pretrained_filter_fn": adapt_checkpoint, "feature_cfg": features}
    return with_rank(build_model_with_cfg(network, variant, pretrained, **options, **kwargs), rank)


def _create(variant: str, pretrained: bool, **kwargs: Any) -> nn.Module:
    plain, gate, _ = BACKBONES[variant]
    if gate is StreamlinedGate:
        if (form := kwargs.pop("gate", "bounded")) not in _STREAMLINED_GATES:
            raise SattnError(f"Unknown gate {form!r}. Use 'bounded' or 'paper'.")
        gate = _STREAMLINED_GATES[form]
    return _build(variant, plain, gate, pretrained, **kwargs)


def has_gate_argument(name: str) -> bool:
    variant = name.partition(".")[0]
    return variant == GATED or (variant in BACKBONES and BACKBONES[variant][1] is StreamlinedGate)


def plain_twin(name: str) -> str:
    """For one of our backbones with neutral gates, the same without them. Else `name`."""
    variant, _, tag = name.partition(".")
    plain, _, tags = BACKBONES.get(variant, ("", None, ()))
    return f"{plain}.{tag or tags[0]}" if plain and tag in ("", *tags) else name


def _plain_cfg(plain: str, tag: str) -> PretrainedCfg:
    cfg = get_pretrained_cfg(f"{plain}.{tag}")
    assert cfg is not None
    hub_id = f"timm/{plain}.{tag}"
    hub_id = catalogue.BASES.get(hub_id, hub_id)
    description = f"timm's {plain} with neutral gates: the plain network until fine-tuned."
    return replace(cfg, url=None, hf_hub_id=hub_id, description=description)


default_cfgs = generate_default_cfgs(
    {
        **{
            f"{variant}.{tag}": _plain_cfg(plain, tag)
            for variant, (plain, _, tags) in BACKBONES.items()
            for tag in tags
        },
        **catalogue.cfgs_of(BACKBONES),
    }
)


@register_model
def streamlined_resnet18(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """ResNet-18 with Streamlined attention."""
    return _create("streamlined_resnet18", pretrained, **kwargs)


@register_model
def streamlined_resnet50(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """ResNet-50 with Streamlined attention. `gate="paper"` gives the published, unbounded gate."""
    return _create("streamlined_resnet50", pretrained, **kwargs)


@register_model
def streamlined_resnet101(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """ResNet-101 with Streamlined attention."""
    return _create("streamlined_resnet101", pretrained, **kwargs)


@register_model
def streamlined_resnet152(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """ResNet-152 with Streamlined attention."""
    return _create("streamlined_resnet152", pretrained, **kwargs)


@register_model
def streamlined_convnext_tiny(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """ConvNeXt-T with Streamlined attention, on ImageNet-22k weights."""
    return _create("streamlined_convnext_tiny", pretrained, **kwargs)


@register_model
def cbam_resnet50(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """ResNet-50 with CBAM's channel and spatial attention."""
    return _create("cbam_resnet50", pretrained, **kwargs)


@register_model
def eca_resnet50(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """ResNet-50 with efficient channel attention."""
    return _create("eca_resnet50", pretrained, **kwargs)


@register_model
def gated_backbone(
    pretrained: bool = False, backbone: str = "resnet50", gate: str = "streamlined", **kwargs: Any
) -> nn.Module:
    """Any backbone after `add_gates`. It is how the folders of such models load."""
    if not kwargs.get("pretrained_cfg") or isinstance(kwargs["pretrained_cfg"], str):
        rank = kwargs.pop("rank", None)
        return with_rank(add_gates(timm.create_model(backbone, pretrained, **kwargs), gate), rank)
    return _build(GATED, backbone.partition(".")[0], GATES[gate], pretrained, **kwargs)
