"""The registered fine-grained models."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from timm.models import (
    PretrainedCfg,
    build_model_with_cfg,
    generate_default_cfgs,
    register_model,
    resolve_pretrained_cfg,
)
from torch import nn

from timm_sattn.models import registered
from timm_sattn.models.checkpoint import check_keys
from timm_sattn.models.fine_grained.barm import Barm
from timm_sattn.models.fine_grained.base import FineGrainedModel
from timm_sattn.models.fine_grained.bilinear import BilinearCnn
from timm_sattn.models.fine_grained.multigrain import MultiGrain
from timm_sattn.models.fine_grained.probe import PROBE, BilinearProbe
from timm_sattn.models.fine_grained.racnn import RaCnn
from timm_sattn.models.low_rank import StateDict

_BILINEAR = ("bilinear_streamlined_resnet50", "bilinear_cbam_resnet50")
_BACKBONES = {
    PROBE: "convnext_tiny.fb_in22k",
    "bilinear_streamlined_resnet50": "streamlined_resnet50",
    "bilinear_cbam_resnet50": "cbam_resnet50",
    "racnn_streamlined_resnet50": "streamlined_resnet50",
    "barm_streamlined_resnet50": "streamlined_resnet50",
    "multigrain_streamlined_resnet50": "streamlined_resnet50",
}
_FROM_BACKBONE = ("mean", "std", "input_size", "interpolation", "crop_pct", "license", "hf_hub_id")


def _create(
    kind: type[FineGrainedModel], variant: str, pretrained: bool, **kwargs: Any
) -> nn.Module:
    """A tag gives pretrained backbones under new heads. A folder or a repository gives it all."""
    kwargs.setdefault("backbone", _BACKBONES[variant])
    cfg = resolve_pretrained_cfg(
        variant, kwargs.get("pretrained_cfg"), kwargs.get("pretrained_cfg_overlay")
    )
    whole = bool(cfg.source or cfg.file or cfg.state_dict)
    kind = BilinearProbe if kind is BilinearCnn and "stages" in kwargs else kind
    model: Any = build_model_with_cfg(
        kind,
        variant,
        pretrained and whole,
        pretrained_filter_fn=_adapt,
        feature_cfg={"feature_cls": "getter"},
        pretrained_backbone=pretrained and not whole,
        backbone_cache=kwargs.get("cache_dir"),
        **kwargs,
    )
    if not whole and isinstance(model, kind):
        base = model.backbones[0].pretrained_cfg
        model.pretrained_cfg.update({key: base[key] for key in _FROM_BACKBONE if key in base})
        model.untrained_heads = pretrained
    if isinstance(model, BilinearProbe):  # For timm's own savers.
        as_any: Any = model
        as_any._model_args = model.found_args
    return model


def _adapt(state: StateDict, model: Any) -> StateDict:
    """With another number of classes, the heads start anew; timm knows of only one head."""
    if model.num_classes != model.pretrained_cfg["num_classes"]:
        state = {key: value for key, value in state.items() if not key.startswith("heads.")}
    return check_keys(model.fitted_to(state), model, head="heads.")


def _cfg(backbone: str) -> PretrainedCfg:
    return replace(
        registered.default_cfgs[backbone].default,
        first_conv=None,
        classifier="heads.0",
        description="Pretrained backbones under new heads, to be fine-tuned.",
    )


default_cfgs = generate_default_cfgs(
    {f"{n}.a1_in1k": _cfg(b) for n, b in _BACKBONES.items() if n != PROBE}
)


def for_fitted_head(name: str, args: Mapping[str, Any]) -> dict[str, Any]:
    """Under a fitted head, a bilinear model pools its middle stages, unless told otherwise."""
    published = args.keys() & {"stages", "second_backbone", "cbam", "pooling"}
    return {"stages": "middle"} if name.partition(".")[0] in _BILINEAR and not published else {}


def backbone_of(name: str, args: Mapping[str, Any]) -> str:
    """The backbone inside one of these models, and else `name` itself."""
    default = _BACKBONES.get(name.partition(".")[0])
    return str(args.get("backbone", default)) if default else name


@register_model
def bilinear_backbone(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """Mean and bilinear features of any `backbone`, under one linear head: what a probe makes."""
    return _create(BilinearProbe, PROBE, pretrained, **kwargs)


@register_model
def bilinear_streamlined_resnet50(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """Bilinear pooling over Streamlined ResNet-50, or over any `backbone`."""
    return _create(BilinearCnn, "bilinear_streamlined_resnet50", pretrained, **kwargs)


@register_model
def bilinear_cbam_resnet50(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """Bilinear pooling over CBAM ResNet-50, or over any `backbone`."""
    return _create(BilinearCnn, "bilinear_cbam_resnet50", pretrained, **kwargs)


@register_model
def racnn_streamlined_resnet50(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """RA-CNN, which zooms in on one square after another."""
    return _create(RaCnn, "racnn_streamlined_resnet50", pretrained, **kwargs)


@register_model
def barm_streamlined_resnet50(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """BARM, which proposes several parts and classifies them with the whole."""
    return _create(Barm, "barm_streamlined_resnet50", pretrained, **kwargs)


@register_model
def multigrain_streamlined_resnet50(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """Multiple Granularity Descriptors: a region for each level of labels."""
    return _create(MultiGrain, "multigrain_streamlined_resnet50", pretrained, **kwargs)
