"""Picks the input size and the epochs that fit into `sattn.minutes`, from a timed step."""

import math
import time
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from timm_sattn.console import note
from timm_sattn.data.dataset import Dataset
from timm_sattn.training.processes import Processes
from timm_sattn.training.recipe import FullRecipe, Recipe
from timm_sattn.training.step import Stepper

#: What a pass without gradients costs, in training steps: in low precision, and in float32.
_LOOK, _SCORE = 0.35, 0.8
#: The input shrinks until this many epochs fit, and not below this side.
_FEWEST_EPOCHS, _LEAST_SIDE = 3, 32
#: The share of the time that is left for start-up, reading and saving.
_RESERVE = 0.15
#: A CPU's timed batch is no larger than this, or timing would take much of a short limit.
_TIMED_PIXELS = 4 * 224**2


def within_minutes(
    asked: Recipe, draft: FullRecipe, model: nn.Module, dataset: Dataset, processes: Processes
) -> Recipe:
    """`asked` with its size and epochs settled, unless it gives them. A probe may get no epochs."""
    assert asked.sattn.minutes
    channels, height, width = draft.input_size
    count, scored = len(dataset.train), len(dataset.test or dataset.val) or len(dataset.train) / 10
    alone, started = Processes(processes.device), time.perf_counter()
    pace, spent = processes.on_writer(
        lambda: (_seconds_per_image(model, draft, dataset, alone), time.perf_counter() - started)
    )
    seconds = 60 * asked.sattn.minutes * (1 - _RESERVE) - spent
    cfg: Any = model.pretrained_cfg
    fixed = asked.input_size or asked.img_size or cfg.get("fixed_input_size")
    wanted = 0 if asked.sattn.probe else asked.epochs or min(draft.epochs, _FEWEST_EPOCHS)
    epoch = (count + _LOOK * (len(dataset.val) or count / 10)) / processes.count
    for side in range(min(height, width), 0, -32):
        size = side * height // min(height, width), side * width // min(height, width)
        steps = seconds / (pace * math.prod(size) / (height * width))
        epochs = math.floor((steps - _LOOK * count - _SCORE * scored) / epoch)
        if fixed or epochs >= wanted or side - 32 < _LEAST_SIDE:
            break
    if epochs < min(wanted, 1):
        note(f"Even the shortest run may take over {asked.sattn.minutes:g} minutes.")
    settled: dict[str, Any] = {"input_size": (channels, *size), "img_size": None}
    if asked.sattn.probe and epochs < 1 and not asked.epochs:
        settled["sattn"] = asked.sattn.model_copy(update={"probe": "only"})
    else:
        settled["epochs"] = asked.epochs or max(1, min(epochs, 2 * draft.epochs))
    return asked.model_copy(update=settled)


def _seconds_per_image(
    model: nn.Module, draft: FullRecipe, dataset: Dataset, processes: Processes
) -> float:
    recipe, count = draft.model_copy(update={"torchcompile": ""}), min(draft.batch_size, 32)
    if processes.device.type == "cpu":
        count = min(count, max(2, _TIMED_PIXELS // math.prod(draft.input_size[1:])))
    stepper = Stepper(deepcopy(model).train(), recipe, dataset.task, processes)
    images = torch.randn(count, *draft.input_size, device=processes.device)
    targets = dataset.task.targets([dataset.train[0].label] * count, dataset.classes)
    shares = dataset.task.shares(targets, len(dataset.classes)).to(images)
    for _ in range(2):  # The first step also prepares its kernels.
        started = time.perf_counter()
        float(stepper.step(images, shares))
    return (time.perf_counter() - started) / count
