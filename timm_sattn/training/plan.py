"""Which images and which random numbers each step of a run takes.

All of it follows from the seed and the step's number, so a resumed run repeats an unbroken one.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from timm_sattn.training.recipe import FullRecipe


@dataclass(frozen=True)
class Plan:
    seed: int
    images: int
    epochs: int
    #: For each process and step, over all of the step's `grad_accum_steps` passes.
    batch_size: int
    rank: int = 0
    processes: int = 1

    @classmethod
    def of(cls, recipe: FullRecipe, images: int, rank: int = 0, processes: int = 1) -> Plan:
        # BatchNorm needs two images, and mixing needs pairs.
        batch_size = max(
            2,
            min(recipe.batch_size * (recipe.grad_accum_steps or 1), math.ceil(images / processes)),
        )
        batch_size += batch_size % 2 if recipe.mixup or recipe.cutmix else 0
        return cls(recipe.seed, images, recipe.epochs, batch_size, rank, processes)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.images / (self.batch_size * self.processes))

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def rows(self, epoch: int, weights: np.ndarray | None = None) -> tuple[Tensor, ...]:
        """This process's batches. Repeats fill the last one.

        Every image comes up once or, with `weights` whose mean is 1, about that often.
        """
        chance = np.random.default_rng([self.seed, epoch])
        order = chance.permutation(self.images)
        if weights is not None:
            steps = np.arange(self.images) + chance.random()
            drawn = np.searchsorted(weights[order].cumsum(), steps).clip(max=self.images - 1)
            order = chance.permutation(order[drawn])
        order = np.resize(order, (self.steps_per_epoch, self.processes, self.batch_size))
        return torch.from_numpy(order[:, self.rank]).unbind()

    def step_seed(self, step: int) -> int:
        return int(np.random.SeedSequence([self.seed, step, self.rank]).generate_state(1)[0])
