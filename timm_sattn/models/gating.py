"""Puts gates into a backbone's blocks, without changing what it computes."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from timm_sattn.errors import SattnError
from timm_sattn.layers import GATES, Gate
from timm_sattn.models.families import FAMILIES, GatedBlock

#: The registered architecture that rebuilds any backbone with any gate.
GATED = "gated_backbone"


def add_gates[Model: nn.Module](model: Model, gate: str) -> Model:
    """Give each block of a timm ResNet or ConvNeXt a neutral gate, in place. The logits stay."""
    if gate not in GATES:
        raise SattnError(f"Unknown gate {gate!r}. Use {', '.join(GATES)}.")
    install(model, GATES[gate])
    with torch.no_grad():
        for _, block in gated_blocks(model):
            for name in block.scaling():
                block.get_parameter(name).div_(block.se.neutral)
    if cfg := getattr(model, "pretrained_cfg", None):
        # timm's own savers read both, and then write a folder that loads.
        as_any: Any = model
        as_any.pretrained_cfg = as_any.default_cfg = cfg | {"architecture": GATED}
        rebuilt = {"backbone": cfg["architecture"], "gate": gate}
        as_any._model_args = getattr(model, "_model_args", {}) | rebuilt
    return model


def install[Model: nn.Module](model: Model, gate: type[Gate]) -> Model:
    """Fresh gates, with nothing to make up for their factor."""
    kinds = {plain: gated for family in FAMILIES for plain, gated in family.blocks.items()}
    blocks = [module for module in model.modules() if isinstance(module, tuple(kinds))]
    name = getattr(model, "pretrained_cfg", {}).get("architecture", type(model).__name__)
    if any(getattr(block, "se", None) is not None for block in blocks):
        raise SattnError(f"{name} has gates already. Start from the plain network.")
    if not blocks or any(type(block) not in kinds for block in blocks):
        listed = " and ".join(family.title for family in FAMILIES)
        raise SattnError(f"Gates fit timm's {listed}, and {name} is none of them.")
    block: Any
    for block in blocks:
        block.__class__, like = kinds[type(block)], next(block.parameters())
        block.se = gate(block.width(), device=like.device, dtype=like.dtype).train(block.training)
        # An optimiser's stored state goes by the parameters' order, which is timm's own this way.
        if isinstance(shortcut := getattr(block, "downsample", None), nn.Module):
            del block.downsample
            block.downsample = shortcut
    return model


def gated_blocks(model: nn.Module) -> Iterator[tuple[str, GatedBlock]]:
    return ((name, m) for name, m in model.named_modules() if isinstance(m, GatedBlock))
