"""Convolutions over small maps, as matrix products.

In bfloat16 on a CPU, a wide convolution spends most of its time there on rearranging the weights
and their gradient. A matrix product takes a third to a half as long. In float32, a depthwise one
has no fast kernel for its weights' gradient once the map is smaller than its window.
"""

from collections.abc import Callable
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

Pair = tuple[int, int]


def conv_as_product(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Pair, padding: Pair
) -> Tensor:
    """`conv2d` without groups or dilation. It copies least if all tensors are channels-last."""
    x, (_, _, height, width) = x.permute(0, 2, 3, 1), weight.shape
    if any(padding):
        x = F.pad(x, (0, 0, padding[1], padding[1], padding[0], padding[0]))
    if height == width == 1:
        patches = x if stride == (1, 1) else x[:, :: stride[0], :: stride[1]]
    else:
        pixels = torch.arange(x.shape[:3].numel(), device=x.device).view(x.shape[:3])
        windows = pixels.unfold(1, height, stride[0]).unfold(2, width, stride[1])
        patches = F.embedding(windows, x.flatten(0, 2)).flatten(3)
    return F.linear(patches, weight.permute(0, 2, 3, 1).flatten(1), bias).permute(0, 3, 1, 2)


def _pays(x: Tensor, weight: Tensor) -> bool:
    """Measured on ResNet-50's layers. Larger kernels must also repay gathering their patches."""
    if weight.shape[2:] == (1, 1):
        return weight.numel() >= 256 * 1024
    return weight.shape[1] >= 512 and x.shape[2:].numel() <= 100


class SmallMapsAsProducts(TorchFunctionMode):
    """Within this context, `nn.Conv2d` takes the faster way where there is one."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is F.conv2d and args[5:] == ((1, 1), 1) and _pays(*args[:2]):
            x, weight, bias, stride, padding = args[:5]
            if isinstance(stride, tuple) and isinstance(padding, tuple):
                return conv_as_product(x, weight, bias, stride, padding)
        return func(*args, **kwargs or {})


def is_plain_depthwise(layer: nn.Module) -> TypeGuard[nn.Conv2d]:
    """With one filter for each channel, and an output of the input's size."""
    return (
        type(layer) is nn.Conv2d
        and layer.groups == layer.in_channels == layer.out_channels > 1
        and (layer.stride, layer.dilation, layer.padding_mode) == ((1, 1), (1, 1), "zeros")
        and layer.padding == tuple((side - 1) / 2 for side in layer.kernel_size)
    )


def depthwise_forward(layer: Any, x: Tensor) -> Tensor:
    """On a small map, each channel gets a matrix from all positions to all positions."""
    _, channels, height, width = x.shape
    if max(height, width) >= min(layer.kernel_size):
        return nn.Conv2d.forward(layer, x)
    impulses = torch.eye(height * width, dtype=x.dtype).view(-1, 1, height, width)
    taps = F.unfold(impulses, layer.kernel_size, padding=layer.padding)  # (from, tap, to)
    matrices = torch.einsum("ct,ito->cio", layer.weight.flatten(1), taps).contiguous()
    y = x.flatten(2).transpose(0, 1).contiguous() @ matrices  # (C, N, positions)
    y = y.transpose(0, 1).view(x.shape).contiguous(memory_format=torch.channels_last)
    return y if layer.bias is None else y + layer.bias.view(channels, 1, 1)
