"""A model in its form for inference."""

import torch
from timm.utils import reparameterize_model
from torch import nn


@torch.inference_mode(False)
def folded(model: nn.Module, device: torch.device, inplace: bool = False) -> nn.Module:
    """The model in its fastest exact form, frozen."""
    model = reparameterize_model(model, inplace).eval().requires_grad_(False)
    return model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
