"""Wide convolutions over small maps, as matrix products.

In bfloat16 on a CPU, PyTorch's convolution spends most of its time there on rearranging the
weights and their gradient. A matrix product takes a third to a half as long.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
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
