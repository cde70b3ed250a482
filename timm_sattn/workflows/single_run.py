"""One run of `train`, from wherever it stands to its scored model folder."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from timm_sattn import hardware
from timm_sattn.console import note
from timm_sattn.inference.mistakes import gather_results
from timm_sattn.inference.scoring import score_unseen
from timm_sattn.storage import lineage
from timm_sattn.storage.model_folder import save_config
from timm_sattn.storage.run_folder import BEST, LAST, Run, run_to_resume
from timm_sattn.training.logs import Logs
from timm_sattn.workflows.folds import fold_jobs, pooled, score_fold
from timm_sattn.workflows.learning import Job, Learning
from timm_sattn.workflows.load import load


def finish_run(job: Job, earlier: Run | None) -> Run:
    processes = job.processes
    folds = fold_jobs(job) if job.recipe.sattn.folds else []
    with Logs(job.log if processes.writes else ()) as logs:
        run = _trained(job, earlier, logs.update)
        if run.finished:
            note(f"{job.folder} is finished already.")
        else:
            parts = [_trained_fold(fold, len(folds)) for fold in folds]
            run = processes.on_writer(lambda: _score(run, job, [*zip(parts, folds, strict=True)]))
        logs.update(run)
    return run


def _trained_fold(job: Job, count: int) -> Run:
    note(f"Fold {job.folder.name} of {count}.")
    earlier = job.processes.on_writer(lambda: run_to_resume(job.folder, job.request.given()))
    run = _trained(job, earlier, lambda _: None)
    job.pool.release()
    return run


def _trained(job: Job, run: Run | None, report: Callable[[Run], None]) -> Run:
    if not run or run.kept_epoch is None:
        with hardware.enough_memory("Lower --batch-size or --img-size."):
            learning = Learning(job, run, report)
            if learning.asked.sattn.probe:
                learning.probe()
            if learning.asked.sattn.probe != "only":
                learning.fine_tune()
        run = learning.run
    job.processes.on_writer(lambda: _drop_checkpoints(job.folder))
    return run


def _score(run: Run, job: Job, folds: Sequence[tuple[Run, Job]]) -> Run:
    """Score the saved model as `eval` would. If that fails, the same command tries again."""
    classifier, scan = load(run.model, str(job.processes.device)), job.pool.scan
    seen = lineage.seen_by(classifier.config.timm_sattn, classifier.record, scan)
    scored = score_unseen(classifier, seen, scan) if scan.dataset.test or not folds else None
    own = bool(scored)
    if parts := [part for fold in folds if (part := score_fold(*fold))]:
        crossed = pooled(classifier, parts)
        run = replace(run, cross_validated=crossed.scores, folds=[part.scores for part in parts])
        scored = scored or crossed
    if scored:
        gather_results(classifier, scored, with_maps=own).save(run)
        save_config(run.model, classifier.config.with_scores(scored.scores))
    run = replace(run, scores=scored.scores if scored else None, finished=True)
    run.save()
    return run


def _drop_checkpoints(folder: Path) -> None:
    for name in (LAST, BEST):
        (folder / name).unlink(missing_ok=True)
