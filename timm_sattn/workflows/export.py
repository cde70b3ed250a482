"""`export`: a model as one ONNX file, checked before it is handed over."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from timm_sattn.data.decoding import report_unreadable
from timm_sattn.data.images import Sample
from timm_sattn.data.sources import open_dataset
from timm_sattn.errors import SattnError
from timm_sattn.inference.classifier import Classifier, folded
from timm_sattn.inference.onnx_export import quantize, write_onnx
from timm_sattn.inference.onnx_runtime import onnx_module, open_onnx
from timm_sattn.storage.atomic import written_aside
from timm_sattn.storage.model_folder import labels_of, load_model

CALIBRATION_IMAGES, AGREEMENT_IMAGES = 128, 500
#: The largest difference from PyTorch that passes, as a share of the largest logit, or of 1.
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Exported:
    file: Path
    #: The float32 graph's largest difference from PyTorch's logits.
    difference: float
    #: For int8: the percentage of `compared` images that get the same label as in float32.
    agreement: float | None = None
    compared: int = 0


def export(
    model: str | Path,
    out: str | Path,
    *,
    int8: str | Path | None = None,
    level: str | None = None,
    skip_bad: bool = False,
) -> Exported:
    """Write the folded model. `int8` is data to calibrate on; its test split is never read."""
    out = Path(out).expanduser()
    if out.suffix.lower() != ".onnx":
        raise SattnError(f"--out must end in .onnx, and {out} does not.")
    onnx_module("onnxruntime")
    images = _images_for_int8(int8, level) if int8 else None
    loaded = load_model(model)
    config = loaded.config | {"label_names": labels_of(loaded.config)}
    with written_aside(out) as aside:
        full = aside.with_name("float32") if images else aside
        write_onnx(folded(loaded.module, torch.device("cpu")), config, full)
        reference = open_onnx(full)
        difference = _check(loaded.module, reference)
        if not images:
            return Exported(out, difference)
        calibration, others = images
        quantize(full, aside, torch.cat(_inputs(reference, calibration, skip_bad)))
        small = open_onnx(aside)
        same = torch.cat(
            [
                reference.forward(batch).argmax(1) == small.forward(batch).argmax(1)
                for batch in _inputs(reference, others, skip_bad)
            ]
        )
        return Exported(out, difference, 100 * float(same.double().mean()), len(same))


def _images_for_int8(data: str | Path, level: str | None) -> tuple[list[Sample], list[Sample]]:
    """Images to calibrate on, and others to compare on: the validation split's if there is one."""
    dataset, chance = open_dataset(data, level), random.Random(0)
    train = chance.sample(dataset.train, len(dataset.train))
    count = min(CALIBRATION_IMAGES, len(train) if dataset.val else len(train) // 2)
    if not count:
        raise SattnError(f"{data} has too few training images to calibrate on. Give a hundred.")
    others = chance.sample(dataset.val, len(dataset.val)) or train[count:]
    return train[:count], others[:AGREEMENT_IMAGES]


def _inputs(classifier: Classifier, samples: Sequence[Sample], skip_bad: bool) -> list[Tensor]:
    batches = list(classifier.inputs(samples))
    report_unreadable([error for batch, _ in batches for error in batch.errors.values()], skip_bad)
    if not any(batch.rows for batch, _ in batches):
        raise SattnError("None of the images for int8 can be read. Check the paths.")
    return [images for batch, images in batches if batch.rows]


@torch.no_grad()
def _check(model: torch.nn.Module, exported: Classifier) -> float:
    """Compare with the unfolded model, at two batch sizes that the exporter has not seen."""
    noise = torch.Generator().manual_seed(0)
    differences = []
    for count in (1, 3):
        images = torch.randn(count, *exported.preprocessing.input_size, generator=noise)
        expected = model(images)
        differences.append(float((exported.forward(images) - expected).abs().max()))
        if not differences[-1] <= TOLERANCE * max(1, float(expected.abs().max())):
            raise SattnError(
                f"The exported model differs from PyTorch by {differences[-1]:.2g} at batch "
                f"{count}, so nothing was written. Use this model from PyTorch."
            )
    return max(differences)
