"""Low-rank fine-tuning: a backbone's large weights are trained as `W0 + A B`, with `W0` frozen."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize

from timm_sattn.errors import SattnError

StateDict = dict[str, Tensor]

# Layers whose starting point can be rebuilt without storing it: the backbone's, and zero.
_FACTORED = re.compile(
    r"layer\d\.\d+\.(conv\d|downsample\.0|se\.fc)"
    r"|stages\.\d\.(downsample\.1|blocks\.\d+\.(mlp\.fc\d|se\.fc))"
)
_BASE = ".parametrizations.weight.original"
LEFT, RIGHT = ".parametrizations.weight.0.left", ".parametrizations.weight.0.right"


def _add_product(base: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return base + (left @ right).view(base.shape)


class _Factors(nn.Module):
    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        self.left = nn.Parameter(weight.new_zeros(len(weight), rank))
        self.right = nn.Parameter(weight.new_empty(rank, weight[0].numel()).normal_(std=rank**-0.5))

    def forward(self, weight: Tensor) -> Tensor:
        return _add_product(weight, self.left, self.right)


def with_rank(model: nn.Module, rank: int | None) -> nn.Module:
    """Freeze the blocks' large weights and train `rank` directions of each; half for gates."""
    if rank is None:
        return model
    if not isinstance(rank, int) or rank < 2:
        raise SattnError(f"The rank must be a whole number of at least 2, not {rank!r}.")
    layers = [
        (name, layer)
        for name, layer in model.named_modules()
        if _FACTORED.fullmatch(name) and isinstance(layer, nn.Conv2d | nn.Linear)
    ]
    if not layers:
        raise SattnError("Low-rank fine-tuning needs a ResNet or ConvNeXt. Leave out 'rank'.")
    for name, layer in layers:
        factors = _Factors(layer.weight, rank // 2 if ".se." in name else rank)
        layer.weight.requires_grad_(False)
        parametrize.register_parametrization(layer, "weight", factors)
    return model


def is_cheaper_unmerged(layer: Any) -> bool:
    """Whether a training step's three products with each factor cost well under one with `W`."""
    if type(layer).forward not in (nn.Linear.forward, nn.Conv2d.forward):
        return False
    if not parametrize.is_parametrized(layer, "weight") or getattr(layer, "groups", 1) > 1:
        return False
    base, factors = layer.parametrizations.weight.original, layer.parametrizations.weight[0]
    size = factors.left.numel() + factors.right.numel()
    return factors.left.requires_grad and 4 * size < base.numel()


def unmerged_forward(layer: Any, x: Tensor) -> Tensor:
    """`W0 x + A (B x)`, which needs no gradient of the whole weight."""
    base, factors = layer.parametrizations.weight.original, layer.parametrizations.weight[0]
    if isinstance(layer, nn.Linear):
        rows = x.flatten(0, -2)
        y = F.linear(rows, base, layer.bias).addmm_(F.linear(rows, factors.right), factors.left.T)
        return y.unflatten(0, x.shape[:-1])
    thin = layer._conv_forward(x, factors.right.view(-1, *base.shape[1:]), None)
    return layer._conv_forward(x, base, layer.bias).add_(
        F.conv2d(thin, factors.left[..., None, None])
    )


def without_rank(model_args: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of the ordinary model that a low-rank one merges into."""
    return {key: value for key, value in model_args.items() if key != "rank"}


def merge_factors(model: nn.Module) -> None:
    """Turn a low-rank model back into an ordinary one, in place."""
    for layer in list(model.modules()):
        if parametrize.is_parametrized(layer, "weight"):
            # A deep copy shares its generated class with the original, and removal edits the class.
            shared = type(layer)
            layer.__class__ = type(shared.__name__, shared.__bases__, dict(vars(shared)))
            parametrize.remove_parametrizations(layer, "weight")
            layer.requires_grad_(True)


def is_base(key: str) -> bool:
    """Whether a low-rank run leaves this weight of a plain backbone as it is."""
    layer, _, name = key.rpartition(".")
    return name == "weight" and ".se." not in key and bool(_FACTORED.fullmatch(layer))


def is_factor(key: str) -> bool:
    return key.endswith((LEFT, RIGHT))


def is_factored(state: StateDict) -> bool:
    return any(map(is_factor, state))


def split_state(state: StateDict) -> tuple[StateDict, StateDict]:
    """A low-rank model's frozen weights, under their ordinary names, and all that was trained."""
    frozen = {k.replace(_BASE, ".weight"): v for k, v in state.items() if k.endswith(_BASE)}
    return frozen, {key: value for key, value in state.items() if not key.endswith(_BASE)}


def join_state(frozen: StateDict, trained: StateDict) -> StateDict:
    """An ordinary state dict from the two parts. A weight that `frozen` lacks started at zero."""
    state = {key: value for key, value in trained.items() if not is_factor(key)}
    for layer in (key.removesuffix(LEFT) for key in trained if key.endswith(LEFT)):
        left, right = trained[layer + LEFT], trained[layer + RIGHT]
        base = frozen.get(f"{layer}.weight")
        with torch.autocast(left.device.type, enabled=False):
            state[f"{layer}.weight"] = (
                left @ right if base is None else _add_product(base, left, right)
            )
    return state


def merged_state(state: StateDict) -> StateDict:
    """The ordinary state dict of a model, low-rank or not."""
    return join_state(*split_state(state))
