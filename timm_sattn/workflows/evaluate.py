"""`eval`: a model's accuracy on labelled images."""

from collections.abc import Sequence
from pathlib import Path

from timm_sattn.console import note
from timm_sattn.data.dataset import SPLIT_NAMES, Dataset, fingerprint
from timm_sattn.data.images import Sample
from timm_sattn.data.sources import open_dataset
from timm_sattn.errors import SattnError
from timm_sattn.inference.scoring import score_samples
from timm_sattn.metrics import Scores
from timm_sattn.storage.model_config import Config
from timm_sattn.workflows.opening import open_classifier


def evaluate(
    model: str | Path,
    data: str | Path,
    *,
    split: str | None = None,
    level: str | None = None,
    skip_bad: bool = False,
    device: str | None = None,
) -> Scores:
    """Score the test split, or else the validation split, or else every image.

    On the very images that the model was trained on, that last choice is the held-out part.
    """
    dataset = open_dataset(data, level)
    classifier = open_classifier(model, device)
    name, samples = _choose(dataset, split, classifier.config)
    return score_samples(classifier, samples, name, skip_bad).scores


def _choose(dataset: Dataset, split: str | None, config: Config) -> tuple[str, Sequence[Sample]]:
    record = config.get("timm_sattn", {})
    trained_on_val = record.get("recipe", {}).get("sattn", {}).get("train_on_val", False)
    if split is None and not (dataset.test or dataset.val):
        if not _is_own(dataset, record):
            return "all", dataset.train
        note("The model was trained on these images, so only the part held out of them is scored.")
    name = SPLIT_NAMES.get(split.lower()) if split else "test" if dataset.test else "val"
    if name == "val" and trained_on_val and _is_own(dataset, record):
        raise SattnError(
            "The model was trained on the validation images too. Score a test split, or ask "
            "for --split train."
        )
    if name in ("train", "val") and not dataset.val and len(dataset.classes) > 1:
        dataset = dataset.for_training(trained_on_val)
    if name not in dataset.splits:
        raise SattnError(
            f"'{dataset.name}' has no {split or name} split: it has {', '.join(dataset.splits)}."
        )
    return name, dataset.splits[name]


def _is_own(dataset: Dataset, record: Config) -> bool:
    return fingerprint(dataset.train) == record.get("data", {}).get("fingerprints", {}).get("train")
