"""Which of timm's optimisers a recipe can name, and their state as tensors and plain values."""

from functools import cache
from typing import Any

import torch
from timm.optim import get_optimizer_class, get_optimizer_info, list_optimizers
from torch import Tensor, nn

from timm_sattn.layers import Gate

_OTHER_PACKAGES = ("apex.", "bitsandbytes.")


@cache
def optimiser_names() -> list[str]:
    infos = (get_optimizer_info(str(name)) for name in list_optimizers())
    return [
        info.name
        for info in infos
        if not info.second_order and not str(info.opt_class).startswith(_OTHER_PACKAGES)
    ]


def follows_gradient(name: str) -> bool:
    """Whether its steps have the gradient's size, as SGD's do, and so need a higher rate."""
    info = get_optimizer_info(name)
    return info.has_momentum and not info.has_eps


def can_fuse(name: str) -> bool:
    kinds = (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)
    return get_optimizer_class(name, bind_defaults=False) in kinds


def scale_gate_rates(optimizer: torch.optim.Optimizer, model: nn.Module, factor: float) -> None:
    """Moves the gates' parameters into groups of their own. timm's schedulers read `lr_scale`."""
    gates = {p for gate in model.modules() if isinstance(gate, Gate) for p in gate.parameters()}
    for group in list(optimizer.param_groups):
        if own := [p for p in group["params"] if p in gates]:
            group["params"] = [p for p in group["params"] if p not in gates]
            scale = factor * group.get("lr_scale", 1)
            optimizer.add_param_group(group | {"params": own, "lr_scale": scale})


def flatten(value: Any, path: str, tensors: dict[str, Tensor]) -> Any:
    """`value` as JSON, with its tensors moved into `tensors` under their paths."""
    if isinstance(value, Tensor):
        tensors[path] = value
        return {"tensor": path}
    if isinstance(value, dict):
        return {"dict": [[k, flatten(v, f"{path}/{k}", tensors)] for k, v in value.items()]}
    if isinstance(value, list | tuple):
        items = [flatten(v, f"{path}/{k}", tensors) for k, v in enumerate(value)]
        return {"tuple" if isinstance(value, tuple) else "list": items}
    return {"dtype": str(value).removeprefix("torch.")} if isinstance(value, torch.dtype) else value


def unflatten(flat: Any, tensors: dict[str, Tensor]) -> Any:
    match flat:
        case {"tensor": path}:
            return tensors[path]
        case {"dict": pairs}:
            return {key: unflatten(value, tensors) for key, value in pairs}
        case {"list": items}:
            return [unflatten(item, tensors) for item in items]
        case {"tuple": items}:
            return tuple(unflatten(item, tensors) for item in items)
        case {"dtype": name}:
            return getattr(torch, name)
    return flat
