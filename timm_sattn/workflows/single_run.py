"""One run of `train`, from wherever it stands to its scored model folder."""

from dataclasses import replace
from pathlib import Path

import torch

from timm_sattn import hardware
from timm_sattn.console import note
from timm_sattn.data.scan import Scan
from timm_sattn.errors import SattnError
from timm_sattn.inference.mistakes import gather_results
from timm_sattn.inference.scoring import score_unseen
from timm_sattn.storage import lineage
from timm_sattn.storage.model_folder import save_config
from timm_sattn.storage.run_folder import BEST, LAST, Run
from timm_sattn.workflows.learning import Job, Learning
from timm_sattn.workflows.load import load


def finish_run(job: Job, earlier: Run | None) -> Run:
    processes = job.processes
    run = earlier if earlier and earlier.kept_epoch is not None else _train(job, earlier)
    processes.on_writer(lambda: _drop_checkpoints(job.folder))
    if run.finished:
        note(f"{job.folder} is finished already.")
        return run
    return processes.on_writer(lambda: _score(run, job.pool.scan, processes.device))


def _train(job: Job, earlier: Run | None) -> Run:
    try:
        learning = Learning(job, earlier)
        if learning.asked.sattn.probe:
            learning.probe()
        if learning.asked.sattn.probe != "only":
            learning.fine_tune()
        return learning.run
    except (MemoryError, RuntimeError) as error:
        if not hardware.is_out_of_memory(error):
            raise
        raise SattnError("Training ran out of memory. Lower --batch-size or --img-size.") from error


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
