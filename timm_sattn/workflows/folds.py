"""`train --folds`: a run for each fold, and one score from all their answers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from timm_sattn.console import note
from timm_sattn.data.folds import deal
from timm_sattn.data.scan import Scan
from timm_sattn.errors import some
from timm_sattn.inference.classifier import Classifier
from timm_sattn.inference.scoring import Evaluation, evaluation, score_split
from timm_sattn.storage import lineage
from timm_sattn.storage.run_folder import FOLDS, Run
from timm_sattn.tasks.sheet import Sheet
from timm_sattn.training.images import ImagePool
from timm_sattn.workflows.learning import Job
from timm_sattn.workflows.load import load


def fold_jobs(job: Job) -> list[Job]:
    """Each has a fold as its test split, and the other training and validation images as train."""
    scan, count = job.pool.scan, job.recipe.sattn.folds or 0
    whole = scan.whole()
    samples = [*whole.train, *whole.val]
    folds = [set(fold) for fold in deal(samples, count, whole.task.classes_in)]
    if kept := [s.name for s in samples if not any(s in fold for fold in folds)]:
        note(f"Always trained on, as the last of a class, and so never scored: {some(kept)}")
    jobs = []
    for number, fold in enumerate(folds, 1):
        train, test = [s for s in samples if s not in fold], [s for s in samples if s in fold]
        dataset = replace(whole, train=train, val=(), test=test, known=False)
        pool = ImagePool(Scan(dataset, None, scan.reading), job.processes.device)
        jobs.append(replace(job, folder=job.folder / FOLDS / str(number), pool=pool))
    return jobs


def score_fold(run: Run, job: Job) -> Evaluation | None:
    classifier, scan = load(run.model, str(job.processes.device)), job.pool.scan
    seen = lineage.seen_by(classifier.config.timm_sattn, classifier.record, scan)
    return score_split(classifier, seen, scan, "test")


def pooled(classifier: Classifier, parts: Sequence[Evaluation]) -> Evaluation:
    """Any thresholds are the task's default ones, since the final model's saw these images."""
    plain = classifier.config.noting(task=classifier.task.untuned())
    return evaluation(
        replace(classifier, config=plain),
        [sample for part in parts for sample in part.samples],
        Sheet(block for part in parts for _, block in part.logits.rows()),
        "folds",
        left_out=dict(sum((Counter(part.scores.left_out) for part in parts), Counter())),
        chose_checkpoint=sum(part.scores.chose_checkpoint for part in parts),
        may_include_training=any(part.scores.may_include_training for part in parts),
    )
