"""Makes a model's probabilities mean something, from answers that it did not learn from."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor, nn

from timm_sattn.tasks import Task
from timm_sattn.tasks.confidence import Calibration, effective_draws, precision_floors
from timm_sattn.tasks.sheet import Sheet

#: The deviation of log(temperature) before any image is seen. It holds few images back.
_SPREAD = 0.5


@dataclass(frozen=True)
class Answers:
    logits: Sheet
    targets: Tensor
    classes: int
    #: (N,) a number that related images share.
    groups: np.ndarray
    source: Literal["left_out", "val"]


def fit_temperature(task: Task, answers: Answers) -> float:
    """The most probable one (Guo et al. 2017), under the class frequencies of the task."""
    sheet, targets, weights = answers.logits, answers.targets, task.weights(answers.targets)
    draws = effective_draws(answers.groups, weights.numpy())
    criterion = task.training_task(nn.Identity(), smoothing=0).criterion

    def surprise(log: float) -> float:
        total = 0.0
        for rows, logits in sheet.rows():
            shares = task.shares(targets[rows], answers.classes)
            shares *= weights[rows].view(-1, *[1] * len(sheet.shape))
            total += len(logits) * float(
                criterion(logits.nan_to_num(0, 0, 0) / math.exp(log), shares)
            )
        return draws * total / len(targets) + (log / _SPREAD) ** 2 / 2

    return round(math.exp(minimize_scalar(surprise, bounds=(-3, 3), options={"xatol": 1e-3}).x), 3)


@torch.no_grad()
def divide_logits(model: Any, temperature: float, size: tuple[int, ...]) -> bool:
    """Fold it into the heads. False, with nothing changed, if the logits do not follow them."""
    heads = getattr(model, "heads", None) or model.get_classifier()
    layers = [
        layer
        for head in (heads if isinstance(heads, tuple | nn.ModuleList) else [heads])
        for layer in [m for m in head.modules() if isinstance(m, nn.Linear | nn.Conv2d)][-1:]
    ]
    kept = [(parameter, parameter.clone()) for layer in layers for parameter in layer.parameters()]
    image = next(model.parameters()).new_zeros(1, *size)
    expected = model.eval()(image) / temperature
    for parameter, _ in kept:
        parameter.div_(temperature)
    if (model(image) - expected).abs().max() <= 0.01 * max(1, expected.abs().max()):
        return True
    for parameter, before in kept:
        parameter.copy_(before)
    return False


def calibrated(task: Task, answers: Answers, temperature: float | None) -> Task:
    """With its thresholds and, given the temperature that the head has taken, its calibration."""
    logits = Sheet(block / (temperature or 1) for _, block in answers.logits.rows())
    task = task.tuned(lambda: logits, answers.targets)
    if temperature is None:
        return task.model_copy(update={"calibration": None})
    weights = task.weights(answers.targets)
    _, outcomes = task.score(
        logits, answers.targets, [*map(str, range(answers.classes))], "val", ranked=False
    )
    calibration = Calibration(
        source=answers.source,
        images=logits.height,
        temperature=temperature,
        floors=precision_floors(
            outcomes.probs.numpy(), outcomes.right, weights.double().numpy(), answers.groups
        ),
    )
    return task.model_copy(update={"calibration": calibration})
