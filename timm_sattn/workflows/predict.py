"""`predict`: the likeliest labels of images."""

from pathlib import Path

from timm_sattn.data.inputs import AnyImages
from timm_sattn.errors import SattnError
from timm_sattn.inference.classifier import Prediction
from timm_sattn.workflows.load import load


def predict(
    model: str | Path,
    paths: AnyImages,
    *,
    topk: int | None = None,
    min_precision: float | None = None,
    device: str | None = None,
) -> list[Prediction]:
    """Classify files, the images below folders, or images in memory. `load` is for many calls."""
    if not (results := load(model, device).predict(paths, topk, min_precision)):
        raise SattnError("No images were given.")
    return results
