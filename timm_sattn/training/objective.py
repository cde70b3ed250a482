"""What a training step minimises: the task's loss, a model's own, and a teacher's."""

from collections.abc import Callable

from torch import Tensor, nn

from timm_sattn.tasks import Task
from timm_sattn.training.recipe import Recipe

#: As in `train.py`.
_TEMPERATURE = 4.0


class Objective(nn.Module):
    """The model and its loss as one module, to be compiled or distributed as a whole."""

    def __init__(
        self,
        model: nn.Module,
        task: Task,
        recipe: Recipe,
        teacher: Callable[[Tensor], Tensor] | None,
        frequencies: Tensor | None = None,
    ) -> None:
        """`frequencies` are the classes' shares of the training images, to be evened out."""
        super().__init__()
        self.frequencies, self.smoothing = frequencies, recipe.smoothing
        self.adjusts = frequencies is not None and recipe.sattn.balance == "logits"
        self.plain = task.training_task(model, 0 if self.adjusts else recipe.smoothing)
        self.own_loss = getattr(model, "training_loss", None)
        self.divergence, self.teacher = task.divergence, teacher
        self.temperature = recipe.kd_temperature or _TEMPERATURE
        # As in timm: a weight for the task alone leaves the rest to the teacher.
        own, taught = recipe.task_loss_weight, recipe.distill_loss_weight
        self.task_weight = 1.0 if own is None else own
        self.teacher_weight = taught if taught is not None else 1.0 if own is None else 1 - own

    def forward(self, images: Tensor, shares: Tensor) -> Tensor:
        criterion = self._taught(self.teacher(images)) if self.teacher else self._balanced
        if self.own_loss:
            return self.own_loss(images, shares, criterion)
        return criterion(self.plain.trainable_module(images), shares)

    def _balanced(self, logits: Tensor, shares: Tensor) -> Tensor:
        frequencies = self.frequencies
        if frequencies is None or logits.shape[1] != len(frequencies):  # Or a coarser label.
            return self.plain.criterion(logits, shares)
        if self.adjusts:  # Menon et al. 2021. The frequencies go in here, so they are not learnt.
            smoothed = shares.lerp(frequencies, self.smoothing)
            return self.plain.criterion(logits.float() + frequencies.log(), smoothed)
        return self.plain.criterion(logits, shares / (len(frequencies) * frequencies))

    def _taught(self, teachers: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        def criterion(logits: Tensor, shares: Tensor) -> Tensor:
            loss, heat = self.task_weight * self._balanced(logits, shares), self.temperature
            if logits.shape != teachers.shape:  # A model's parts, or its coarser labels.
                return loss
            gap = self.divergence(logits.float() / heat, teachers / heat)
            return loss + self.teacher_weight * heat**2 * gap

        return criterion
