"""Takes a run from its start, or its checkpoint, to a saved model: probe, fine-tuning or both."""

import platform
import shutil
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import timm
import torch
from torch import nn

from timm_sattn import __version__, hardware
from timm_sattn.console import note
from timm_sattn.data.conflicts import conflicts_in
from timm_sattn.data.marks import bundles
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.data.samples import Sample
from timm_sattn.data.summary import DataSummary
from timm_sattn.inference.classifier import Classifier
from timm_sattn.inference.scoring import logits_of
from timm_sattn.models.low_rank import is_factor, is_factored, merge_factors, split_state
from timm_sattn.models.traits import has_attention
from timm_sattn.reporting.significance import paired_difference
from timm_sattn.storage import lineage
from timm_sattn.storage.atomic import write_tensors
from timm_sattn.storage.model_config import ModelConfig, Provenance, new_config
from timm_sattn.storage.model_folder import WEIGHTS, read_config, save_model
from timm_sattn.storage.run_folder import FACTORS, Run
from timm_sattn.storage.seen import Seen
from timm_sattn.tasks import Task
from timm_sattn.tasks.sheet import Sheet
from timm_sattn.training.calibrating import Answers, calibrated, divide_logits, fit_temperature
from timm_sattn.training.closed_form import LANDMARKS, HeadFitter
from timm_sattn.training.deadline import within_minutes
from timm_sattn.training.defaults import complete
from timm_sattn.training.from_scratch import sized_for
from timm_sattn.training.head_start import fit_head, fit_new_rows, soften, takes_fitted_head
from timm_sattn.training.images import ImagePool
from timm_sattn.training.loop import History, Trainer
from timm_sattn.training.probe import Probed, Search, fit_probe, plan_search
from timm_sattn.training.processes import Processes
from timm_sattn.training.recipe import FullRecipe, Recipe, make_recipe
from timm_sattn.training.rehearsal import rehearse
from timm_sattn.training.start import load_start
from timm_sattn.training.step import precision_of
from timm_sattn.training.strategy import settled


@dataclass(frozen=True)
class Job:
    folder: Path
    #: As the user gave it, and as it is meant.
    request: Recipe
    recipe: Recipe
    pool: ImagePool
    #: The format version whose rules split the data.
    rules: int
    processes: Processes
    #: The services that get its figures.
    log: Sequence[str] = ()


class Learning:
    """A run on its way to a saved model."""

    def __init__(self, job: Job, earlier: Run | None, report: Callable[[Run], None]) -> None:
        self.job, self.pool, self.processes, self.report = job, job.pool, job.processes, report
        scan, dataset = job.pool.scan, job.pool.scan.dataset
        # A resumed run keeps what was chosen for it, also on another machine.
        self.asked = (
            make_recipe(earlier.recipe)
            if earlier
            else sized_for(job.recipe, dataset, self.pool.sizes)
        )
        start = load_start(self.asked, dataset)
        dataset = replace(dataset, task=start.task)
        self.model, self.args, self.new_classes = start.model, start.args, start.new_classes
        if not earlier:
            self.asked = settled(self.asked, start, dataset)
            if self.asked.sattn.minutes:
                draft = self._recipe(self._sized(), len(dataset.train))
                self.asked = within_minutes(self.asked, draft, self.model, dataset, job.processes)
        # The split needs the images, and reading them needs the input size, which no split changes.
        draft = self._recipe(self._sized(), len(dataset.train))
        rehearse(self.model, draft, len(dataset.train), job.processes.device)
        self.form = self._read(draft)
        self.inherited = lineage.inherited_by(self.asked.as_dict(), scan)
        on_val = self.asked.sattn.train_on_val
        split = lineage.split_for_training(scan, self.inherited, on_val, job.rules)
        self.split = replace(split, task=start.task)
        note("\n".join([self.split.summary(), *conflicts_in(scan.whole())]))
        if not (self.split.val or on_val):
            note("Nothing can be held out for validation.")
        self.task, count = self.split.task, job.processes.count
        self.run = Run(
            job.folder,
            request=job.request.given(),
            data=DataSummary.of(dataset, scan.whole(), job.rules),
            recipe=self.asked.as_dict(),
            labels=self.split.classes,
            parameters=0,
            hardware=hardware.describe(job.processes.device) + f" × {count}" * (count > 1),
            versions=_versions(),
            history=earlier.history if earlier else [],
            probe=earlier.probe if earlier else None,
            task=self.task.kind,
            attention=has_attention(self.model.backbones if self.asked.sattn.probe else self.model),
            start=lineage.starting_weights(self.asked.as_dict()),
        )

    def probe(self) -> None:
        """Fit and save it, so that a model is there whenever fine-tuning is interrupted."""
        if stored := self.run.probe and self.processes.on_writer(self._stored_probe):
            self.model, self.args, self.task = stored
            return
        started, labels = time.monotonic(), self.run.labels
        note(f"Probing {self.asked.model} on {self.run.hardware}.")

        def fit() -> tuple[nn.Module, Probed]:
            fitter, search = self._fitter(), self._search()
            return self.model, fit_probe(self.model, fitter, self.form, search, self._dtype())

        self.model, probed = self.processes.on_writer(fit)
        answers, self.task = probed.left_out, self._trained(balanced=True)
        # The head's scale was fitted to these answers already.
        self.task = calibrated(self.task, answers, 1.0)
        scores, _ = self.task.score(answers.logits, answers.targets, labels, "train", ranked=False)
        key, (title, _) = next(iter(scores.FIGURES.items()))
        self.form, self.args = probed.preprocessing, self.args | probed.args
        self.asked = self.asked.model_copy(
            update={"input_size": self.form.input_size, "img_size": None}
        )
        figures = {
            "seconds": round(time.monotonic() - started, 2),
            "left_out": getattr(scores, key),
        }
        second = ", with a second backbone" * bool(probed.args)
        note(
            f"Probe at {self.form.size[0]} x {self.form.size[1]} px{second}: {title.lower()} "
            f"{figures['left_out']:.2f}% on {scores.n:,} training images, each left out in turn "
            f"({figures['seconds']:.0f} s)."
        )
        self.run = replace(self.run, probe=figures)
        self._begin()
        # A head that has gone on to learn from more images is not the one that gave the answers.
        watched = self.split.val if len(self.split.train) > LANDMARKS else ()
        if watched:
            self.model, self.task = self.processes.on_writer(self._calibrated_probe)
        self._save(0 if self.asked.sattn.probe == "only" else None, watched)

    def fine_tune(self) -> None:
        recipe = self._begin()
        self.form = self._read(recipe)
        if recipe.sattn.head == "fitted" and not recipe.sattn.probe:
            self.model = self.processes.on_writer(self._with_fitted_head)
        elif self.new_classes and not recipe.sattn.probe and takes_fitted_head(self.model):
            self.model = self.processes.on_writer(self._with_new_rows)
        split = replace(self.split, task=self.task)
        probe = deepcopy(self.model.state_dict()) if recipe.sattn.probe else {}
        if recipe.sattn.head == "fitted":
            soften(self.model)
        trainer = Trainer(self.model, recipe, self.form, split, self.pool, self.run, self.processes)
        epochs, (height, width) = recipe.epochs, self.form.size
        note(
            f"Training {self.run.title} for {epochs} epoch{'s' * (epochs > 1)} at {height} x "
            f"{width} px, batch {trainer.plan.batch_size}, lr {recipe.lr:g}, in "
            f"{str(trainer.stepper.dtype).removeprefix('torch.')} on {self.run.hardware}."
        )
        before = trainer.right() if probe and split.val else None

        def record(history: History) -> None:
            self.processes.on_writer((run := replace(self.run, history=history)).save)
            self.report(run)

        history, kept_epoch = trainer.fit(record)
        self.run = replace(self.run, history=history)
        if before is not None and not self._clearly_better(trainer.right(), before):
            note(
                "Fine-tuning was not clearly better on the validation images, so the probe is kept."
            )
            self.model.load_state_dict(probe)
            kept_epoch = 0
        else:
            self.task = self._trained(recipe.sattn.balanced)
            if split.val:
                self.task = self._calibrate(trainer.logits(self.model))
        self._save(kept_epoch, watched=split.val)

    def _clearly_better(self, tuned: np.ndarray, probed: np.ndarray) -> bool:
        """By half of the 95% interval: about one standard error. All classes count alike."""
        val = self.split.val
        weights = self.task.weights(self._targets(val)).numpy()[None]
        difference = paired_difference(weights * tuned, weights * probed, bundles(val))
        return difference.points > difference.margin / 2

    def _trained(self, balanced: bool) -> Task:
        targets = self._targets(self.split.train)
        return self.split.task.trained_on(targets, len(self.run.labels), balanced)

    def _targets(self, samples: Sequence[Sample]) -> torch.Tensor:
        return self.task.targets([sample.label for sample in samples], self.run.labels)

    def _calibrate(self, logits: Sheet) -> Task:
        """On the validation images. The model takes the temperature."""
        answers = Answers(
            logits,
            self._targets(self.split.val),
            len(self.run.labels),
            bundles(self.split.val),
            "val",
        )
        temperature = fit_temperature(self.task, answers) if self.asked.sattn.calibrate else None
        taken = temperature and divide_logits(self.model, temperature, self.form.input_size)
        return calibrated(self.task, answers, temperature if taken else None)

    def _calibrated_probe(self) -> tuple[nn.Module, Task]:
        config = new_config(
            self.model, self.args, self.run.labels, self.form, Provenance(task=self.task)
        )
        classifier = Classifier.of(self.model, config, self.processes.device)
        return self.model, self._calibrate(logits_of(classifier, self.split.val))

    def _with_new_rows(self) -> nn.Module:
        fit_new_rows(self.model, self.new_classes, self._fitter(), self.form, self._dtype())
        return self.model.cpu()

    def _stored_probe(self) -> tuple[nn.Module, dict, Task] | None:
        config = read_config(self.run.model) if (self.run.model / WEIGHTS).exists() else None
        if not config:
            return None
        extras = self.asked.sattn.model_copy(update={"gate": None})
        update = {"model": f"local-dir:{self.run.model}", "model_kwargs": {}, "sattn": extras}
        start = load_start(self.asked.model_copy(update=update), self.split)
        start.model.pretrained_cfg = self.model.pretrained_cfg  # It names the base model.
        return start.model, start.args, config.timm_sattn.task

    def _with_fitted_head(self) -> nn.Module:
        fit_head(self.model, self._fitter(), self.form, self._dtype())
        return self.model.cpu()

    def _fitter(self) -> HeadFitter:
        return HeadFitter(self.pool.training(self.split), self.task, len(self.run.labels))

    def _dtype(self) -> torch.dtype:
        return precision_of(self.asked, self.processes.device)

    def _search(self) -> Search:
        count = len(self.pool.scan.dataset.train)
        return plan_search(self.asked, self.model, self.pool.sizes, count)

    def _sized(self) -> Recipe:
        """A probe's images are kept at the largest size that it tries."""
        if not self.asked.sattn.probe:
            return self.asked
        channels = (self.asked.input_size or self.model.pretrained_cfg["input_size"])[0]
        update = {"input_size": (channels, *self._search().sizes[-1]), "img_size": None}
        return self.asked.model_copy(update=update | {"no_aug": self.asked.sattn.probe == "only"})

    def _recipe(self, asked: Recipe, count: int) -> FullRecipe:
        task = self.pool.scan.dataset.task
        return complete(asked, self.model, task, self.pool.sizes, count, self.processes.device)

    def _read(self, recipe: FullRecipe) -> Preprocessing:
        return self.pool.read(
            recipe, Preprocessing.of(self.model.pretrained_cfg, **recipe.as_dict())
        )

    def _begin(self) -> FullRecipe:
        recipe = self._recipe(self.asked, len(self.split.train))
        self.run = replace(self.run, recipe=recipe.as_dict())
        self.processes.on_writer(self.run.save)
        self.report(self.run)
        return recipe

    def _save(self, kept_epoch: int | None, watched: Sequence[Sample]) -> None:
        count = sum(p.numel() for name, p in self.model.named_parameters() if not is_factor(name))
        run = self.run = replace(self.run, kept_epoch=kept_epoch, parameters=count)
        seen = self.inherited | Seen.of(self.split.train, watched)
        provenance = Provenance(
            trainer="timm-sattn",
            hardware=run.hardware,
            data=run.data,
            recipe=run.recipe,
            task=self.task,
            first_hand=not len(self.inherited.marks) and self.inherited.gaps == "none",
            **seen.facts,
        )
        config = new_config(self.model, self.args, run.labels, self.form, provenance)
        self.processes.on_writer(lambda: _save(run, self.model, config, seen))


def _save(run: Run, model: nn.Module, config: ModelConfig, seen: Seen) -> None:
    if is_factored(model.state_dict()):
        write_tensors(run.folder / FACTORS, split_state(model.state_dict())[1])
        merge_factors(model)
    shutil.rmtree(run.model, ignore_errors=True)  # This run's own, if it was killed just below.
    save_model(run.model, model.state_dict(), config, seen)
    run.save()


def _versions() -> dict[str, str]:
    modules = {module.__name__: str(module.__version__) for module in (timm, torch)}
    return {"timm_sattn": __version__, **modules, "python": platform.python_version()}
