"""Gives a model a closed-form head on its own features, for fine-tuning to start from."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.models.fine_grained.probe import BilinearProbe
from timm_sattn.models.traits import pre_logits
from timm_sattn.training.closed_form import Block, HeadFitter
from timm_sattn.training.probe import Search, fit_probe

# The best head for frozen features leans on faint directions, which the first steps would move.
_STRENGTH = 1.5
_SOFTNESS, _PENALTY = 0.4, 0.05


def takes_fitted_head(model: Any) -> bool:
    head = model.get_classifier()
    linear = (
        isinstance(head, nn.Linear)
        and head.bias is not None
        and len(head.bias) == model.num_classes
    )
    return linear and (isinstance(model, BilinearProbe) or hasattr(model, "forward_head"))


def fit_head(model: Any, fitter: HeadFitter, form: Preprocessing, dtype: torch.dtype) -> None:
    """A random head's first gradients would wreck what the backbone knows."""
    if isinstance(model, BilinearProbe):
        fit_probe(model, fitter, form, Search([form.size]), dtype)
        return
    block = _own_features(model, fitter, form, dtype)
    fitter.write(fitter.fit([(block, 1.0)], strengths=[_STRENGTH]), model.get_classifier())


def fit_new_rows(
    model: Any, new: Sequence[int], fitter: HeadFitter, form: Preprocessing, dtype: torch.dtype
) -> None:
    """A logistic regression for the new classes, beside the rows that the head has already."""
    block, head = _own_features(model, fitter, form, dtype), model.get_classifier()
    weight, bias = head.weight.detach().cpu(), head.bias.detach().cpu()
    logits = block.features @ weight.T / block.scale + weight @ block.mean + bias
    shares = fitter.shares * fitter.task.balance(fitter.targets)[:, None]
    rows = torch.zeros(len(new), weight.shape[1], requires_grad=True)
    shifts, columns = torch.zeros(len(new), requires_grad=True), torch.tensor(new)
    solver = torch.optim.LBFGS([rows, shifts], max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        solver.zero_grad()
        changed = logits.index_add(1, columns, block.features @ rows.T + shifts)
        value = fitter.criterion(changed, shares) + _PENALTY * rows.square().sum() / len(shares)
        value.backward()
        return value

    solver.step(loss)
    with torch.no_grad():
        head.weight[new] += (block.scale * rows).to(head.weight)
        head.bias[new] += (shifts - block.scale * rows @ block.mean).to(head.bias)


def _own_features(model: Any, fitter: HeadFitter, form: Preprocessing, dtype: torch.dtype) -> Block:
    device = fitter.images.targets.device
    model.eval().to(device, memory_format=torch.channels_last)

    def extract(images: Tensor) -> list[Tensor]:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            return [pre_logits(model, images)]

    return fitter.features(extract, form)[0]


@torch.no_grad()
def soften(model: Any) -> None:
    """Scale a fitted head down. Its answers stay, and training has a loss left to lower."""
    for parameter in model.get_classifier().parameters():
        parameter.mul_(_SOFTNESS)
