"""One run of `train`, from wherever it stands to its scored model folder."""

import platform
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import timm
import torch
from torch import nn

from timm_sattn import __version__, hardware
from timm_sattn.console import note
from timm_sattn.data.conflicts import conflicts_in
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.data.scan import Scan
from timm_sattn.data.summary import DataSummary
from timm_sattn.errors import SattnError
from timm_sattn.inference.mistakes import gather_results
from timm_sattn.inference.scoring import score_unseen
from timm_sattn.models.low_rank import is_factor, is_factored, merge_factors, split_state
from timm_sattn.models.traits import has_attention
from timm_sattn.storage import lineage
from timm_sattn.storage.atomic import write_tensors
from timm_sattn.storage.model_config import ModelConfig, Provenance, new_config
from timm_sattn.storage.model_folder import save_config, save_model
from timm_sattn.storage.run_folder import BEST, FACTORS, LAST, Run
from timm_sattn.storage.seen import Seen
from timm_sattn.training.defaults import complete
from timm_sattn.training.images import ImagePool
from timm_sattn.training.loop import History, Trainer
from timm_sattn.training.processes import Processes
from timm_sattn.training.recipe import Recipe, make_recipe
from timm_sattn.training.rehearsal import rehearse
from timm_sattn.training.start import load_start
from timm_sattn.workflows.load import load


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


def finish_run(job: Job, earlier: Run | None) -> Run:
    processes = job.processes
    run = earlier if earlier and earlier.kept_epoch is not None else _train(job, earlier)
    processes.on_writer(lambda: _drop_checkpoints(job.folder))
    if run.finished:
        note(f"{job.folder} is finished already.")
        return run
    return processes.on_writer(lambda: _score(run, job.pool.scan, processes.device))


def _train(job: Job, earlier: Run | None) -> Run:
    pool, scan, processes, device = job.pool, job.pool.scan, job.processes, job.processes.device
    # A resumed run keeps what was chosen for it, also on another machine.
    asked = make_recipe(earlier.recipe) if earlier else job.recipe
    model, model_args = load_start(asked, scan.dataset)
    cfg: dict = model.pretrained_cfg  # type: ignore[assignment]
    # The split needs the images, and reading them needs the input size, which no split changes.
    draft = complete(asked, model, scan.dataset.task, pool.sizes, len(scan.dataset.train), device)
    rehearse(model, draft, len(scan.dataset.train), device)
    preprocessing = pool.read(draft, Preprocessing.of(cfg, **draft.as_dict()))
    inherited = lineage.inherited_by(asked.as_dict(), scan)
    split = lineage.split_for_training(scan, inherited, asked.sattn.train_on_val, job.rules)
    note("\n".join([split.summary(), *conflicts_in(scan.whole())]))
    if not (split.val or asked.sattn.train_on_val):
        note("Nothing can be held out for validation, so the last epoch is kept.")
    recipe = complete(asked, model, scan.dataset.task, pool.sizes, len(split.train), device)
    run = Run(
        job.folder,
        request=job.request.given(),
        data=DataSummary.of(scan.dataset, scan.whole(), job.rules),
        recipe=recipe.as_dict(),
        labels=split.classes,
        parameters=sum(p.numel() for n, p in model.named_parameters() if not is_factor(n)),
        hardware=hardware.describe(device) + (f" × {processes.count}" * (processes.count > 1)),
        versions=_versions(),
        history=earlier.history if earlier else [],
        task=split.task.kind,
        attention=has_attention(model),
        start=lineage.starting_weights(asked.as_dict()),
    )
    processes.on_writer(run.save)

    def record(history: History) -> None:
        processes.on_writer(replace(run, history=history).save)

    try:
        trainer = Trainer(model, recipe, preprocessing, split, pool, run, processes)
        note(
            f"Training {run.title} for {recipe.epochs} epochs at {preprocessing.size[0]} x "
            f"{preprocessing.size[1]} px, batch {trainer.plan.batch_size}, lr {recipe.lr:g}, in "
            f"{str(trainer.stepper.dtype).removeprefix('torch.')} on {run.hardware}."
        )
        history, kept_epoch = trainer.fit(record)
    except (MemoryError, RuntimeError) as error:
        if not hardware.is_out_of_memory(error):
            raise
        raise SattnError("Training ran out of memory. Lower --batch-size or --img-size.") from error
    run = replace(run, history=history, kept_epoch=kept_epoch)
    seen = inherited | Seen.of(split.train, split.val)
    provenance = Provenance(
        trainer="timm-sattn",
        hardware=run.hardware,
        data=run.data,
        recipe=run.recipe,
        task=trainer.task,
        first_hand=not len(inherited.marks) and inherited.gaps == "none",
        **seen.facts,
    )
    config = new_config(model, model_args, run.labels, preprocessing, provenance)
    processes.on_writer(lambda: _save(run, model, config, seen))
    return run


def _save(run: Run, model: nn.Module, config: ModelConfig, seen: Seen) -> None:
    if is_factored(model.state_dict()):
        write_tensors(run.folder / FACTORS, split_state(model.state_dict())[1])
        merge_factors(model)
    shutil.rmtree(run.model, ignore_errors=True)  # This run's own, if it was killed just below.
    save_model(run.model, model.state_dict(), config, seen)
    run.save()


def _score(run: Run, scan: Scan, device: torch.device) -> Run:
    """Score the saved model as `eval` would. If that fails, the same command tries again."""
    classifier = load(run.model, str(device))
    seen = lineage.seen_by(classifier.config.timm_sattn, classifier.record, scan)
    if scored := score_unseen(classifier, seen, scan):
        gather_results(classifier, scored).save(run)
        save_config(run.model, classifier.config.with_scores(scored.scores))
    run = replace(run, scores=scored.scores if scored else None, finished=True)
    run.save()
    return run


def _drop_checkpoints(folder: Path) -> None:
    for name in (LAST, BEST):
        (folder / name).unlink(missing_ok=True)


def _versions() -> dict[str, str]:
    modules = {module.__name__: str(module.__version__) for module in (timm, torch)}
    return {"timm_sattn": __version__, **modules, "python": platform.python_version()}
