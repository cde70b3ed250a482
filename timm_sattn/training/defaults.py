"""Chooses the settings that a recipe leaves open, from the data and the machine."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import nn

from timm_sattn import hardware
from timm_sattn.data.images import ImageError, size_of
from timm_sattn.data.samples import Sample
from timm_sattn.errors import SattnError
from timm_sattn.models.families import Family, family_in
from timm_sattn.tasks import Task
from timm_sattn.training.optimisers import follows_gradient
from timm_sattn.training.recipe import FullRecipe, Recipe

_TINY = 64
_PROBES = 3000
_FROM_SCRATCH = 2e-3
_OTHER_METRICS = ("macro_precision", "macro_recall", "average_precision", "loss")
# Pixels to train on, past which a GPU repays the minute or two that compiling takes.
_LONG_RUN = 5e10


def probe_sizes(samples: Sequence[Sample]) -> np.ndarray:
    """Heights and widths, (N, 2). Of so many images that their order makes no difference."""
    sizes = []
    for sample in samples[:: math.ceil(len(samples) / _PROBES)]:
        with suppress(ImageError):  # The full scan reports it.
            sizes.append(size_of(sample))
    return np.array(sizes or [(_TINY, _TINY)])


def complete(
    recipe: Recipe,
    model: nn.Module,
    task: Task,
    sizes: np.ndarray,
    count: int,
    device: torch.device,
) -> FullRecipe:
    """`recipe` with nothing left open. `count` is the number of training images."""
    cfg: Mapping[str, Any] = model.pretrained_cfg  # type: ignore[assignment]
    metrics = [*dict.fromkeys([*task.SCORES.FIGURES, *_OTHER_METRICS])]
    if recipe.eval_metric not in (None, *metrics):
        raise SattnError(f"eval_metric is {recipe.eval_metric!r}. Use {', '.join(metrics)}.")
    gpu = device.type != "cpu"
    channels = cfg["input_size"][0]
    _, height, width = input_size = recipe.input_size or (
        (channels, recipe.img_size, recipe.img_size)
        if recipe.img_size
        else (channels, *_input_size(cfg, sizes, gpu))
    )
    # Few images need many passes, and small batches to get enough steps from them.
    epochs = recipe.epochs or int(np.clip(round(400 / math.sqrt(count)), 6 if gpu else 2, 25))
    batch_size = 16 if count < 1000 else 32 if count < 10_000 else 128
    if not gpu and height * width > 128**2:
        batch_size = min(batch_size, 32)
    steps = epochs * count / ((recipe.batch_size or batch_size) * (recipe.grad_accum_steps or 1))
    aspect = width / height
    long_run = epochs * count * height * width > _LONG_RUN and gpu and hardware.can_compile(device)
    chosen = {
        "input_size": input_size,
        "crop_pct": 1.0,
        "crop_mode": "center" if (recipe.crop_pct or 1) < 1 else "squash",
        "epochs": epochs,
        "eval_metric": metrics[0],
        # The average then spans about the last tenth of the run, and forgets its start.
        "model_ema_decay": round(1 - 1 / np.clip(steps / 10, 2, 5000), 6)
        if recipe.model_ema
        else None,
        "batch_size": batch_size,
        "lr": _learning_rate(recipe, model, height * width),
        "warmup_epochs": round(epochs / 10, 3),
        "ratio": (round(aspect * 3 / 4, 3), round(aspect * 4 / 3, 3)),
        "train_interpolation": recipe.interpolation,
        "torchcompile": "inductor" if long_run else "",
    }
    return FullRecipe(**chosen | recipe.as_dict() | {"img_size": None})


def _input_size(cfg: Mapping[str, Any], sizes: np.ndarray, gpu: bool) -> tuple[int, int]:
    _, height, width = cfg["input_size"]
    if cfg.get("fixed_input_size"):
        return height, width
    # Small images gain from being enlarged, since an ImageNet stem quarters them at once.
    side = math.sqrt(np.median(sizes.prod(axis=1)))
    side = min(max(224, math.sqrt(height * width)), side * (4 if gpu else 2))
    return shaped(side, sizes)


def shaped(side: float, sizes: np.ndarray, multiple: int = 32) -> tuple[int, int]:
    """About `side` squared, and as wide or tall as nine images in ten, to distort few."""
    aspect = np.clip(1, *np.percentile(sizes[:, 1] / sizes[:, 0], (10, 90)))
    stretch = math.sqrt(np.clip(aspect, 1 / 4, 4))
    height, width = (max(1, round(side * k / multiple)) * multiple for k in (1 / stretch, stretch))
    return height, width


def _learning_rate(recipe: Recipe, model: nn.Module, pixels: int) -> float:
    if follows_gradient(recipe.opt):
        return 0.02
    family = family_in(model)
    if recipe.sattn.gentle:
        return (family or Family).gentle_rate
    rate = _FROM_SCRATCH if not recipe.pretrained else family.rate if family else Family.rate
    # At 32 px, the last stage has one pixel, and much of what ImageNet taught it must change.
    return 2 * rate if pixels <= 32**2 and rate == _FROM_SCRATCH else rate
