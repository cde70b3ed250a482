"""A gate's product and the residual sum as one step of autograd, which passes over the map less."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class Scaling:
    """`x * weigh(mean[, peak])`, for weights that need no more of `x` than those summaries."""

    #: A weight for each channel, (N, C) -> (N, C), or else each position, (N, H, W) -> (N, H, W).
    weigh: Callable[..., Tensor]
    by_channel: bool = True
    peak: bool = False


def scaled_sum(
    x: Tensor,
    scalings: Sequence[Scaling],
    shortcut: Tensor,
    finish: Callable[[Tensor], Tensor],
    parameters: Sequence[Tensor],
) -> Tensor:
    """`finish(x * weights) + shortcut`, where `finish` only scales, as stochastic depth does.

    `parameters` are all that the weights and `finish` depend on. It has no second derivative.
    """
    *first, last = scalings
    learning = [parameter for parameter in parameters if parameter.requires_grad]
    for scaling in first:
        x = _Scale.apply(x, None, scaling, lambda weights: weights, *learning)
    return _Scale.apply(x, shortcut, last, finish, *learning)


def _rows(x: Tensor) -> Tensor:
    """(N, C, H, W) -> (N, H W, C), a view if `x` is channels-last."""
    return x.flatten(2).mT


def _peak(x: Tensor, by_channel: bool) -> tuple[Tensor, Tensor]:
    """Its values, and their places in `_rows(x)`."""
    if by_channel:  # `max` across rows takes nine times as long.
        values, places = F.adaptive_max_pool2d(x, 1, return_indices=True)
        return values.flatten(1), _rows(places)
    values, places = _rows(x).max(2, keepdim=True)
    return values.view_as(x[:, 0]), places


class _Scale(torch.autograd.Function):
    """The small graph from summaries to weights is kept aside, and autograd does that part."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, shortcut: Tensor | None, scaling: Scaling, finish: Any, *learning: Any
    ) -> Tensor:
        ctx.by_channel, ctx.dims = scaling.by_channel, (2, 3) if scaling.by_channel else (1,)
        summaries, ctx.places = [x.mean(ctx.dims)], None
        if scaling.peak:
            peak, ctx.places = _peak(x, scaling.by_channel)
            summaries.append(peak)
        with torch.enable_grad():
            weights = scaling.weigh(*(summary.requires_grad_() for summary in summaries))
            weights = finish(weights[:, :, None, None] if ctx.by_channel else weights[:, None])
        ctx.weights, ctx.sources = weights, [*summaries, *learning]
        ctx.save_for_backward(x)
        return x * weights if shortcut is None else torch.addcmul(shortcut, x, weights)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x,), weights = ctx.saved_tensors, ctx.weights
        product = grad * x
        of_weights = product.sum(ctx.dims, keepdim=True)
        of_mean, *rest = torch.autograd.grad(weights, ctx.sources, of_weights, allow_unused=True)
        ctx.weights = ctx.sources = None
        evenly = of_mean.reshape(weights.shape) * (weights.numel() / x.numel())
        of_x = torch.addcmul(evenly, grad, weights, out=product)
        if ctx.places is not None:
            of_peak = rest.pop(0).reshape(ctx.places.shape).to(of_x.dtype)
            rows = of_x.view(*x.shape[:2], -1).mT
            rows.scatter_add_(1 if ctx.by_channel else 2, ctx.places, of_peak)
        return of_x, grad if ctx.needs_input_grad[1] else None, None, None, *rest
