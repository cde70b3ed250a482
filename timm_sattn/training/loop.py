"""The training loop. The same one serves a CPU, a GPU and many of either."""

import math
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from timm.scheduler import create_scheduler_v2
from timm.utils import random_seed
from torch import Tensor, nn
from tqdm import tqdm

from timm_sattn.console import note, progress
from timm_sattn.data.dataset import Dataset
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.errors import SattnError
from timm_sattn.storage.run_folder import Run
from timm_sattn.tasks.scores import ERRORS, RANKED, Scores
from timm_sattn.tasks.sheet import Sheet
from timm_sattn.tasks.task import Outcomes
from timm_sattn.training.augment import Augment
from timm_sattn.training.checkpoints import Checkpoints, Position
from timm_sattn.training.images import ImagePool
from timm_sattn.training.plan import Plan
from timm_sattn.training.processes import Processes
from timm_sattn.training.recipe import FullRecipe
from timm_sattn.training.step import Stepper
from timm_sattn.training.teacher import Teacher

History = list[dict[str, float]]
#: Steps between two looks at the loss. Each look makes the CPU wait for the GPU.
CHECK_EVERY = 20


class Trainer:
    def __init__(
        self,
        model: nn.Module,
        recipe: FullRecipe,
        preprocessing: Preprocessing,
        split: Dataset,
        pool: ImagePool,
        run: Run,
        processes: Processes,
    ) -> None:
        self.model, self.recipe, self.preprocessing = model, recipe, preprocessing
        self.task, self.classes, self.processes = split.task, split.classes, processes
        self.train, self.val = pool.training(split), pool.validation(split, preprocessing)
        self.plan = Plan.of(recipe, len(self.train), processes.rank, processes.count)
        self.augment = Augment(recipe, preprocessing, len(self.classes))
        teacher = None
        if name := recipe.kd_model_name:
            teacher = Teacher(name, preprocessing, self.classes, self.task, processes.device)
        targets, balance = self.train.targets, recipe.sattn.balance
        in_loss = balance in ("logits", "weights")
        frequencies = torch.bincount(targets) / len(targets) if in_loss else None
        self._draws = (
            self.task.balance(targets.cpu()).double().numpy() if balance == "sampling" else None
        )
        self.stepper = Stepper(model, recipe, self.task, processes, teacher, frequencies)
        self.scheduler, _ = create_scheduler_v2(
            self.stepper.optimizer,
            recipe.sched,
            self.plan.epochs,
            min_lr=recipe.min_lr,
            warmup_lr=recipe.warmup_lr,
            warmup_epochs=recipe.warmup_epochs,  # type: ignore[arg-type]
            step_on_epochs=False,
            updates_per_epoch=self.plan.steps_per_epoch,
        )
        self.checkpoints = Checkpoints(run, self.stepper, processes)
        self.position = Position(processes.count)
        self._clock = time.monotonic()

    def fit(self, on_epoch: Callable[[History], None]) -> tuple[History, int]:
        """Train or resume. Leaves the kept weights in the model, and returns their epoch too."""
        self.position = self.checkpoints.restore()
        history, batch = self.position.history, self.plan.batch_size * self.processes.count
        if self.position.step:
            note(f"Resuming at step {self.position.step:,} of {self.plan.steps:,}.")
        self._clock = time.monotonic()
        with progress("Training", self.plan.steps * batch, done=self.position.step * batch) as bar:
            while not self._done():
                self._train_epoch(bar)
                self._close_epoch()
                on_epoch(history)
                if not self._done() and self.checkpoints.due(between_epochs=True):
                    self.checkpoints.save(self.position)
        if len(history) < self.plan.epochs:
            note(f"Stopped early: no better validation {self.recipe.eval_metric} for a while.")
        best = self.checkpoints.best
        self.model.load_state_dict(best.state or self.stepper.kept.state_dict())
        return history, best.epoch or len(history)

    def _merit(self, row: dict[str, float]) -> float:
        merit = row[f"val_{self.recipe.eval_metric}"] * (
            -1 if self.recipe.eval_metric in ERRORS else 1
        )
        return -math.inf if math.isnan(merit) else merit

    def _done(self) -> bool:
        history, patience = self.position.history, self.recipe.sattn.patience
        if patience and history and len(self.val):
            best_epoch = max(history, key=self._merit)["epoch"]
            if len(history) - best_epoch >= patience:
                return True
        return len(history) == self.plan.epochs

    def _train_epoch(self, bar: tqdm) -> None:
        plan, position = self.plan, self.position
        epoch, done = divmod(position.step, plan.steps_per_epoch)
        losses = []
        self.model.train()
        if self.recipe.sattn.gentle:  # The head was fitted to features with these statistics.
            for module in self.model.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()
        for images, targets in self.train.batches(plan.rows(epoch, self._draws)[done:]):
            random_seed(plan.step_seed(position.step))
            if self.scheduler:
                self.scheduler.step_update(position.step)
            shares = self.task.shares(targets, len(self.classes))
            losses.append(self.stepper.step(*self.augment(images, shares)).clone())
            position.step += 1
            bar.update(len(images) * self.processes.count)
            epoch_ends = position.step % plan.steps_per_epoch == 0
            if epoch_ends or position.step % CHECK_EVERY == 0:
                position.loss_sum += self._checked_sum(losses)
                losses.clear()
                if not epoch_ends and self.checkpoints.due(between_epochs=False):
                    self._tick()
                    self.checkpoints.save(position)

    def _checked_sum(self, losses: list[torch.Tensor]) -> float:
        """The losses' sum, once they and all weights and statistics are known to be finite."""
        state = [t for t in self.model.state_dict().values() if t.is_floating_point()]
        largest = nn.utils.get_total_norm(state, math.inf)
        loss, largest = self.processes.total(torch.stack([torch.stack(losses).sum(), largest]))
        if not (loss.isfinite() and largest.isfinite()):
            what = "A weight or BatchNorm statistic" if loss.isfinite() else "The loss"
            raise SattnError(
                f"{what} is no longer finite at step {self.position.step:,}. The last good "
                "checkpoint, if any, is kept. Try a lower --lr, with another --out."
            )
        return float(loss) / self.processes.count

    def _tick(self) -> None:
        now = time.monotonic()
        self.position.seconds += now - self._clock
        self._clock = now

    def _close_epoch(self) -> None:
        position = self.position
        for model in dict.fromkeys([self.model, self.stepper.kept]):
            self.processes.share_buffers(model)
        row = {
            "epoch": len(position.history) + 1,
            "lr": max(
                group["lr"]
                for group in self.stepper.optimizer.param_groups
                if group.get("lr_scale", 1) <= 1
            ),
            "train_loss": position.loss_sum / self.plan.steps_per_epoch,
        }
        text = f"Epoch {row['epoch']}/{self.plan.epochs}: loss {row['train_loss']:.3f}"
        if len(self.val):
            row |= self._validate()
            key, (title, _) = next(iter(self.task.SCORES.FIGURES.items()))
            text += (
                f", val loss {row['val_loss']:.3f}, val {title.lower()} {row[f'val_{key}']:.2f}%"
            )
            if (metric := self.recipe.eval_metric) not in (key, "loss"):
                text += f", val {metric} {row[f'val_{metric}']:.2f}%"
            if self.recipe.sattn.keep == "best":
                self.checkpoints.offer(len(position.history) + 1, self._merit(row))
        self._tick()
        position.history.append(row | {"seconds": round(position.seconds, 2)})
        position.loss_sum = 0.0
        note(f"{text} ({tqdm.format_interval(position.seconds)})")

    def right(self) -> np.ndarray:
        """Which validation images the model gets right, as it stands."""
        return self._score(self.model, ranked=False)[1].right

    def _score(self, model: nn.Module, ranked: bool) -> tuple[Scores, Outcomes]:
        targets = self.val.targets.cpu()
        return self.task.score(self.logits(model), targets, self.classes, "val", ranked)

    def _validate(self) -> dict[str, float]:
        scores, _ = self._score(self.stepper.kept, self.recipe.eval_metric in RANKED)
        keys = ("loss", next(iter(scores.FIGURES)), self.recipe.eval_metric)
        figures = {key: getattr(scores, key) for key in keys}  # One class alone has no ROC AUC.
        return {"val_images": scores.n} | {f"val_{k}": value or 0.0 for k, value in figures.items()}

    @torch.no_grad()
    def logits(self, model: nn.Module) -> Sheet:
        """Of the validation images. Each is run by one of the processes."""
        model.eval()
        rows = torch.arange(len(self.val)).tensor_split(self.processes.count)[self.processes.rank]

        def batches() -> Iterator[Tensor]:
            for images, _ in self.val.batches(rows.split(self.recipe.batch_size)):
                with self.stepper.autocast():
                    logits = model(self.preprocessing.normalize(images))
                yield logits

        own = (logits.cpu() for logits in (batches() if len(rows) else ()))
        return Sheet(self.processes.gather(list(own)) if self.processes.count > 1 else own)
