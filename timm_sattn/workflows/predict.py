"""`predict`: the likeliest labels of image files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from timm_sattn.data.inputs import gather_images
from timm_sattn.data.samples import Sample
from timm_sattn.errors import SattnError
from timm_sattn.workflows.opening import open_classifier

#: A large JPEG is decoded at no less than this many times the model's size.
MARGIN = 3


@dataclass(frozen=True)
class Prediction:
    file: str
    #: The likeliest first. Both are empty if there is an `error`.
    labels: list[str]
    probs: list[float]
    error: str | None = None


def predict(
    model: str | Path,
    paths: str | Path | Sequence[str | Path],
    *,
    topk: int = 5,
    device: str | None = None,
) -> list[Prediction]:
    """Classify files, and the images below folders. An unreadable file gets an `error`."""
    return list(predictions(model, paths, topk=topk, device=device))


def predictions(
    model: str | Path,
    paths: str | Path | Sequence[str | Path],
    *,
    topk: int = 5,
    device: str | None = None,
) -> Iterator[Prediction]:
    """`predict`, one result at a time."""
    if topk < 1:
        raise SattnError(f"--topk must be 1 or more, not {topk}.")
    files = gather_images(paths)
    classifier = open_classifier(model, device)
    labels = classifier.labels
    for batch, logits in classifier.logits([Sample(file) for file in files], MARGIN):
        probs, classes = classifier.task.probabilities(logits).topk(min(topk, len(labels)))
        errors, results = dict(batch.errors), {}
        for row, top, numbers in zip(batch.rows, probs, classes.tolist(), strict=True):
            if top.isfinite().all():
                results[row] = Prediction(
                    str(files[row]), [labels[n] for n in numbers], top.tolist()
                )
            else:
                errors[row] = f"{files[row]}: the model's logits overflow on this image."
        results |= {row: Prediction(str(files[row]), [], [], text) for row, text in errors.items()}
        yield from (results[row] for row in sorted(results))
