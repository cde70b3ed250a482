"""The five registered models: timm's ResNet with a gate in every block."""

from dataclasses import replace
from typing import Any

from timm.models import (
    PretrainedCfg,
    build_model_with_cfg,
    generate_default_cfgs,
    get_pretrained_cfg,
    register_model,
)
from timm.models.resnet import ResNet

from timm_sattn.errors import SattnError
from timm_sattn.layers import CbamGate, EcaGate, Gate, PaperGate, StreamlinedGate
from timm_sattn.models import catalogue
from timm_sattn.models.bottleneck import GatedBottleneck
from timm_sattn.models.checkpoint import adapt_checkpoint
from timm_sattn.models.low_rank import add_factors

#: The default, and torchvision's first weights, from which the Streamlined paper starts.
IMAGENET_TAGS = ("a1_in1k", "tv_in1k")
_DEPTHS = {"streamlined": (50, 101, 152), "cbam": (50,), "eca": (50,)}
_STREAMLINED_GATES = {"bounded": StreamlinedGate, "paper": PaperGate}


def _create(
    variant: str, gate: type[Gate], pretrained: bool, rank: int | None = None, **kwargs: Any
) -> ResNet:
    kwargs["block_args"] = {"attn_layer": gate, **kwargs.get("block_args", {})}
    model = build_model_with_cfg(
        ResNet,
        variant,
        pretrained,
        pretrained_filter_fn=adapt_checkpoint,
        **{"block": GatedBottleneck, "layers": (3, 4, 6, 3), **kwargs},
    )
    if rank is not None:
        add_factors(model, rank)
    return model


def _streamlined(variant: str, pretrained: bool, gate: str = "bounded", **kwargs: Any) -> ResNet:
    if gate not in _STREAMLINED_GATES:
        raise SattnError(f"Unknown gate {gate!r}. Use 'bounded' or 'paper'.")
    return _create(variant, _STREAMLINED_GATES[gate], pretrained, **kwargs)


def _imagenet_cfg(depth: int, tag: str) -> PretrainedCfg:
    plain = get_pretrained_cfg(f"resnet{depth}.{tag}")
    assert plain is not None
    hub_id = f"timm/resnet{depth}.{tag}"
    if catalogue.BACKBONE.startswith(f"{hub_id}@"):
        hub_id = catalogue.BACKBONE
    description = f"timm's ResNet-{depth} with neutral gates: the plain network until fine-tuned."
    return replace(plain, url=None, hf_hub_id=hub_id, description=description)


_BACKBONES = {
    f"{gate}_resnet{depth}.{tag}": _imagenet_cfg(depth, tag)
    for gate, depths in _DEPTHS.items()
    for depth in depths
    for tag in IMAGENET_TAGS
}
_FINE_TUNED = {name: entry.pretrained_cfg() for name, entry in catalogue.ENTRIES.items()}
default_cfgs = generate_default_cfgs({**_BACKBONES, **_FINE_TUNED})


@register_model
def streamlined_resnet50(pretrained: bool = False, **kwargs: Any) -> ResNet:
    """ResNet-50 with Streamlined attention. `gate="paper"` gives the published, unbounded gate."""
    return _streamlined("streamlined_resnet50", pretrained, **kwargs)


@register_model
def streamlined_resnet101(pretrained: bool = False, **kwargs: Any) -> ResNet:
    """ResNet-101 with Streamlined attention."""
    return _streamlined("streamlined_resnet101", pretrained, **{"layers": (3, 4, 23, 3), **kwargs})


@register_model
def streamlined_resnet152(pretrained: bool = False, **kwargs: Any) -> ResNet:
    """ResNet-152 with Streamlined attention."""
    return _streamlined("streamlined_resnet152", pretrained, **{"layers": (3, 8, 36, 3), **kwargs})


@register_model
def cbam_resnet50(pretrained: bool = False, **kwargs: Any) -> ResNet:
    """ResNet-50 with CBAM's channel and spatial attention."""
    return _create("cbam_resnet50", CbamGate, pretrained, **kwargs)


@register_model
def eca_resnet50(pretrained: bool = False, **kwargs: Any) -> ResNet:
    """ResNet-50 with efficient channel attention."""
    return _create("eca_resnet50", EcaGate, pretrained, **kwargs)
