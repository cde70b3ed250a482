"""Class activation maps: where in an image the evidence for a class lies.

Zhou et al. 2016 (CAM), Selvaraju et al. 2017 (Grad-CAM), Chattopadhay et al. 2018 (Grad-CAM++).
"""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from timm_sattn.errors import SattnError
from timm_sattn.hardware import full_precision

_SOFTMAX = partial(torch.softmax, dim=1)
METHODS = ("cam", "gradcam", "gradcam++")


@dataclass(frozen=True)
class Maps:
    #: (N, h, w), at the stage's resolution. Not negative, and each map's peak is 1 unless it is 0.
    heat: Tensor
    #: (N,) the class that each map is for, and its probability.
    classes: Tensor
    probs: Tensor


def stages_of(model: nn.Module) -> list[str]:
    """The modules that maps can be taken at. For a ResNet, 0 is the stem and 4 the last stage."""
    return [info["module"] for info in getattr(model, "feature_info", ())]


def class_maps(
    model: nn.Module,
    images: Tensor,
    classes: Tensor | None = None,
    method: str = "cam",
    stage: int | None = None,
    probabilities: Callable[[Tensor], Tensor] = _SOFTMAX,
) -> Maps:
    """Maps for `classes`, or for each image's likeliest class. `model` comes from `folded`.

    With a pooled linear head, the gradient at the last stage is the class's row of weights, so CAM
    is Grad-CAM there. The backward pass stops at the stage, and costs next to nothing for CAM.
    """
    features: dict[nn.Module, Tensor] = {}
    thread = threading.get_ident()

    def tap(module: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        # A model that zooms in sees the whole image first, and other threads may share the model.
        if module in features or threading.get_ident() != thread:
            return output
        features[module] = output if output.requires_grad else output.detach().requires_grad_()
        return features[module].clone()

    own = getattr(model, "map_layers", []) if stage is None and method in METHODS else []
    with torch.inference_mode(False), torch.enable_grad(), full_precision(images.device):
        with ExitStack() as hooks:
            for layer in own or [_layer(model, method, stage)]:
                hooks.enter_context(layer.register_forward_hook(tap))
            logits = model(images.clone())
        maps = list(features.values())
        if not maps or maps[0].ndim != 4 or getattr(model, "output_fmt", "NCHW") != "NCHW":
            raise SattnError("Maps need a convolutional model, such as a ResNet, or a probe.")
        chosen = (logits.argmax(1) if classes is None else classes.to(logits.device).clone())[
            :, None
        ]
        gradients = torch.autograd.grad(logits.gather(1, chosen).sum(), maps)
    feature, gradient = maps[0].detach(), gradients[0]
    if own:  # A product's gradient differs by position, so it is not averaged over them.
        parts = [
            (m.detach() * g).sum(1, keepdim=True) for m, g in zip(maps, gradients, strict=True)
        ]
        size = max((part.shape[2:] for part in parts), key=torch.Size.numel)
        spread = (F.interpolate(p * p[0].numel(), size, mode="bilinear") for p in parts)
        heat = torch.cat([*spread], 1).sum(1)
        heat = (heat - heat.mean((1, 2), keepdim=True)).relu()  # Features of length 1 have no zero.
    else:
        if method == "gradcam++":
            share = 2 + feature.sum((2, 3), keepdim=True) * gradient
            gradient = torch.where(gradient > 0, gradient / share, 0)
        heat = torch.einsum("nc,nchw->nhw", gradient.mean((2, 3)), feature).relu()
    heat = heat / heat.amax((1, 2), keepdim=True).clamp(min=1e-30)
    probs = probabilities(logits.detach()).gather(1, chosen)
    return Maps(heat.cpu(), chosen[:, 0].cpu(), probs[:, 0].cpu())


@torch.no_grad()
def glimpse_maps(
    model: Any, images: Tensor, classes: Tensor | None, probabilities: Callable[[Tensor], Tensor]
) -> Maps:
    """How often each place was seen sharply, which is the same for any class.

    For a string, the class is its first symbol.
    """
    trace, probs = model.trace(images), probabilities(model(images))
    probs = probs[:, 0] if probs.ndim == 3 else probs
    chosen = probs.argmax(1) if classes is None else classes.to(probs.device)

    def covered(axis: int, side: int) -> Tensor:
        centres = (torch.arange(side, device=images.device) + 0.5) / side
        start, end = trace.boxes[:, :, axis, None], trace.boxes[:, :, axis + 2, None]
        return ((start < centres) & (centres < end) & trace.used[:, :, None]).float()

    heat = covered(1, images.shape[2]).mT @ covered(0, images.shape[3])
    heat /= heat.amax((1, 2), keepdim=True).clamp(min=1)
    return Maps(heat.cpu(), chosen.cpu(), probs.gather(1, chosen[:, None])[:, 0].cpu())


def _layer(model: nn.Module, method: str, stage: int | None) -> nn.Module:
    stages = stages_of(model)
    last = len(stages) - 1
    if method not in METHODS:
        raise SattnError(f"Unknown method '{method}'. Use {', '.join(METHODS)}.")
    if not stages:
        raise SattnError("Maps need a convolutional model, such as a ResNet.")
    if stage is not None and not 0 <= stage <= last:
        raise SattnError(f"This model has the stages 0 to {last}, and no stage {stage}.")
    if method == "cam" and stage not in (None, last):
        raise SattnError(f"CAM exists only at the last stage, {last}. Add --method gradcam.")
    return model.get_submodule(stages[last if stage is None else stage])
