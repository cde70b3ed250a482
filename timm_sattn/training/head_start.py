"""Gives a model a closed-form head on its own features, for fine-tuning to start from."""

from typing import Any

import torch
from torch import Tensor, nn

from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.models.fine_grained.probe import BilinearProbe
from timm_sattn.training.closed_form import HeadFitter
from timm_sattn.training.probe import Search, fit_probe

# The best head for frozen features leans on faint directions, which the first steps would move.
_STRENGTH = 1.5
_SOFTNESS = 0.4


def takes_fitted_head(model: Any) -> bool:
    head = model.get_classifier()
    linear = isinstance(head, nn.Linear) and head.bias is not None
    return linear and (isinstance(model, BilinearProbe) or hasattr(model, "forward_head"))


def fit_head(model: Any, fitter: HeadFitter, form: Preprocessing, dtype: torch.dtype) -> None:
    """A random head's first gradients would wreck what the backbone knows."""
    if isinstance(model, BilinearProbe):
        fit_probe(model, fitter, form, Search([form.size]), dtype)
        return
    device = fitter.images.targets.device
    model.eval().to(device, memory_format=torch.channels_last)

    def extract(images: Tensor) -> list[Tensor]:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            return [model.forward_head(model.forward_features(images), pre_logits=True)]

    [block] = fitter.features(extract, form)
    fitter.write(fitter.fit([(block, 1.0)], strengths=[_STRENGTH]), model.get_classifier())


@torch.no_grad()
def soften(model: Any) -> None:
    """Scale a fitted head down. Its answers stay, and training has a loss left to lower."""
    for parameter in model.get_classifier().parameters():
        parameter.mul_(_SOFTNESS)
