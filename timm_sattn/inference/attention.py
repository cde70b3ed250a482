"""Reads out the attention itself: what each gate multiplies by."""

from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from timm_sattn.inference.maps import stages_of
from timm_sattn.layers import Gate


@dataclass(frozen=True)
class Attention:
    """Factors as multiples of a neutral gate's, so that 1 means 'left as it was'."""

    #: (N, C) for each block, first to last.
    channels: list[Tensor]
    #: (N, h, w) CBAM's mask in the last block of the stage; None for the other gates.
    spatial: Tensor | None


@torch.no_grad()
def read_attention(model: nn.Module, images: Tensor, stage: int | None = None) -> Attention | None:
    """`model` is not folded. Returns None if it has no gates."""
    gates = {gate: name for name, gate in model.named_modules() if isinstance(gate, Gate)}
    channels: dict[nn.Module, Tensor] = {}
    masks = []

    within = "" if not stage else f"{stages_of(model)[stage]}."

    def record(gate: Gate, inputs: tuple[Tensor, ...]) -> None:
        if gate in channels:  # A model that zooms in sees the whole image first.
            return
        x, mean = (*inputs, inputs[0].mean((2, 3)))[:2]
        weights, mask = gate.factors(x, mean)
        channels[gate] = weights.cpu()
        if mask is not None and gates[gate].startswith(within):
            masks.append(mask.cpu())

    if not gates:
        return None
    with ExitStack() as hooks:
        for gate in gates:
            hooks.enter_context(gate.register_forward_pre_hook(record))
        model(images)
    return Attention(list(channels.values()), masks[-1] if masks else None)
