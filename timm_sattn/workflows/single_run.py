"""One run of `train`, from wherever it stands to its model folder."""

import platform
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn

import timm_sattn
from timm_sattn import hardware
from timm_sattn.console import note
from timm_sattn.data.dataset import Dataset
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.errors import SattnError
from timm_sattn.inference.classifier import Classifier
from timm_sattn.inference.mistakes import gather_predictions
from timm_sattn.inference.scoring import score_samples
from timm_sattn.models.low_rank import is_factored, merge_factors, split_state
from timm_sattn.storage.atomic import write_tensors
from timm_sattn.storage.card import render_card
from timm_sattn.storage.model_config import Config, new_config, with_scores
from timm_sattn.storage.model_folder import save_model
from timm_sattn.storage.run_folder import BEST, FACTORS, LAST, Run
from timm_sattn.training.defaults import complete, probe_sizes
from timm_sattn.training.images import load_images
from timm_sattn.training.loop import History, Trainer
from timm_sattn.training.processes import Processes
from timm_sattn.training.recipe import Recipe, make_recipe
from timm_sattn.training.start import limit_training, load_start


@dataclass(frozen=True)
class Job:
    folder: Path
    #: As the user gave it.
    recipe: Recipe
    dataset: Dataset
    #: From `describe_data`.
    data: dict[str, Any]
    skip_bad: bool
    processes: Processes


def finish_run(job: Job, earlier: Run | None) -> Run:
    processes, device = job.processes, job.processes.device
    if earlier and earlier.finished:
        note(f"{job.folder} is finished already.")
        processes.on_writer(lambda: _drop_checkpoints(job.folder))
        return earlier
    # A resumed run keeps what was chosen for it, also on another machine.
    recipe = make_recipe(earlier.recipe) if earlier else job.recipe
    model, model_args = load_start(recipe, job.dataset)
    cfg: Config = model.pretrained_cfg  # type: ignore[assignment]
    sizes = probe_sizes(job.dataset.train)
    recipe = complete(recipe, cfg, sizes, len(job.dataset.train), device)
    preprocessing = Preprocessing.of(cfg, **recipe.as_dict(), crop_mode="center")
    dataset, train, val = load_images(
        job.dataset, recipe, preprocessing, sizes, device, job.skip_bad
    )

    run = Run(
        job.folder,
        request=job.recipe.given(),
        data=job.data,
        recipe=recipe.as_dict(),
        labels=dataset.classes,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        hardware=hardware.describe(device) + (f" × {processes.count}" * (processes.count > 1)),
        versions=_versions(),
        history=earlier.history if earlier else [],
    )
    processes.on_writer(run.save)
    limit_training(model, recipe)
    trainer = Trainer(model, recipe, preprocessing, train, val, job.folder, processes)
    note(
        f"Training {recipe.model} for {recipe.epochs} epochs at {preprocessing.size[0]} x "
        f"{preprocessing.size[1]} px, batch {trainer.plan.batch_size}, lr {recipe.lr:g}, in "
        f"{str(trainer.stepper.dtype).removeprefix('torch.')} on {run.hardware}."
    )

    def record(history: History) -> None:
        processes.on_writer(replace(run, history=history).save)

    try:
        history, kept_epoch = trainer.fit(record)
    except torch.OutOfMemoryError as error:
        raise SattnError("The GPU ran out of memory. Lower --batch-size or --img-size.") from error
    del trainer, train, val
    run = replace(run, history=history, kept_epoch=kept_epoch)
    training = {"trainer": "timm-sattn", "hardware": run.hardware, "data": run.data}
    config = new_config(
        model, model_args, run.labels, preprocessing, training | {"recipe": run.recipe}
    )
    return processes.on_writer(lambda: _deliver(run, model, config, dataset, device))


def _deliver(
    run: Run, model: nn.Module, config: Config, dataset: Dataset, device: torch.device
) -> Run:
    """Score the kept weights as `eval` would, and write the model folder."""
    if is_factored(model.state_dict()):
        write_tensors(run.folder / FACTORS, split_state(model.state_dict())[1])
        merge_factors(model)
    if split := "test" if dataset.test else "val" if dataset.val else None:
        classifier = Classifier.of(model, config, device)
        scored = score_samples(classifier, dataset.splits[split], split)
        gather_predictions(classifier, scored).save(run.folder)
        run, config = replace(run, scores=scored.scores), with_scores(config, [scored.scores])
    shutil.rmtree(run.model, ignore_errors=True)  # This run's own, if it was killed just below.
    save_model(run.model, model.state_dict(), config, render_card(config))
    run.save()
    _drop_checkpoints(run.folder)
    return run


def _drop_checkpoints(folder: Path) -> None:
    for name in (LAST, BEST):
        (folder / name).unlink(missing_ok=True)


def _versions() -> dict[str, str]:
    modules = {module.__name__: str(module.__version__) for module in (timm_sattn, timm, torch)}
    return modules | {"python": platform.python_version()}
