"""`export`: a model as one ONNX file, checked before it is handed over."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import torch
from torch import Tensor

from timm_sattn.console import note
from timm_sattn.data.dataset import Dataset
from timm_sattn.data.decoding import report_unreadable
from timm_sattn.data.options import Data, DataOptions
from timm_sattn.data.samples import Sample
from timm_sattn.data.scan import Scan
from timm_sattn.errors import SattnError
from timm_sattn.extras import from_extra
from timm_sattn.inference.classifier import Classifier
from timm_sattn.inference.onnx_export import quantize, write_onnx
from timm_sattn.inference.onnx_runtime import open_onnx, record_beside
from timm_sattn.models.folding import folded
from timm_sattn.outputs import ONNX_MARK, output_file
from timm_sattn.storage.atomic import written_aside
from timm_sattn.storage.lineage import seen_by
from timm_sattn.storage.model_folder import SEEN, file_of, load_model
from timm_sattn.storage.seen import Seen
from timm_sattn.workflows.load import scan_for

CALIBRATION_IMAGES, AGREEMENT_IMAGES = 128, 500
#: How many training images are looked through for both.
_CANDIDATES = 5000
#: The largest difference from PyTorch that passes, as a share of the largest logit, or of 1.
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Exported:
    file: Path
    #: The float32 graph's largest difference from PyTorch's logits.
    difference: float
    #: For int8: the percentage of `compared` images that get the same label as in float32.
    #: None if the model has learnt from every image that could be compared.
    agreement: float | None = None
    compared: int = 0


def export(
    model: str | Path,
    out: str | Path,
    *,
    int8: Data | None = None,
    skip_bad: bool = False,
    **options: Unpack[DataOptions],
) -> Exported:
    """Write the folded model. `int8` is data to calibrate on; its test split is never read."""
    out = output_file(out, ONNX_MARK, ".onnx")
    from_extra("onnx", "onnxruntime")
    module, config = load_model(model)
    names = config.class_names if config.label_descriptions else config.labels
    config, record = config.model_copy(update={"label_names": names}), file_of(model, SEEN)
    seen = Seen.read(record, config.timm_sattn)
    if int8 is not None:
        scan = scan_for(config, int8, skip_bad, options)
        seen = seen or seen_by(config.timm_sattn, record, scan)
        calibration, others = _images_for_int8(scan, seen)
        # The float model's figures are not this file's, which has also learnt from these images.
        seen |= Seen.of(calibration)
        task = config.timm_sattn.task.model_copy(update={"calibration": None})
        config = config.noting(**seen.facts, first_hand=False, metrics={}, task=task)
    with written_aside(out) as aside:
        full = aside if int8 is None else aside.with_name("float32")
        write_onnx(folded(module, torch.device("cpu")), config, full)
        reference = open_onnx(full)
        done = Exported(out, _check(module, reference))
        if int8 is not None:
            quantize(full, aside, torch.cat(_inputs(reference, calibration)))
            if others:
                answers = (_decisions(one, others) for one in (reference, open_onnx(aside)))
                same = [full == small for full, small in zip(*answers, strict=True)]
                done = replace(done, agreement=100 * sum(same) / len(same), compared=len(same))
            else:
                note("The model has learnt from all these images. Use 'eval' to see int8's cost.")
    if seen:
        seen.save(record_beside(out))
    return done


def _images_for_int8(scan: Scan, seen: Seen) -> tuple[list[Sample], list[Sample]]:
    """Images to calibrate on, learnt ones if there are any, and unlearnt ones to compare on.

    A model is so sure of learnt images that they would hide what rounding does to it.
    """
    chance, dataset = random.Random(0), scan.dataset
    train, val = (
        chance.sample(samples, min(most, len(samples)))
        for samples, most in ((dataset.train, _CANDIDATES), (dataset.val, AGREEMENT_IMAGES))
    )
    part = Scan(Dataset(dataset.name, train, val), scan.skip_bad, scan.reading)
    train, val = part.split("train"), [*seen.sift(part.split("val")).unseen]
    unseen = seen.sift(train).unseen
    fresh = set(unseen)
    spare = train[: len(train) if val else len(train) // 2]
    calibration = ([s for s in train if s not in fresh] or spare)[:CALIBRATION_IMAGES]
    others = val or [sample for sample in unseen if sample not in calibration]
    if not calibration:
        raise SattnError(
            f"'{dataset.name}' has too few training images to calibrate on. Give a hundred."
        )
    return calibration, others[:AGREEMENT_IMAGES]


def _decisions(classifier: Classifier, samples: Sequence[Sample]) -> list[list[int]]:
    task = classifier.task
    return [a for *_, logits in classifier.outputs(samples) for a in task.decisions(logits)]


def _inputs(classifier: Classifier, samples: Sequence[Sample]) -> list[Tensor]:
    batches = list(classifier.inputs(samples))
    report_unreadable([error for _, batch, _ in batches for error in batch.errors.values()])
    return [images for *_, images in batches]


@torch.no_grad()
def _check(model: torch.nn.Module, exported: Classifier) -> float:
    """Compare with the unfolded model, at two batch sizes that the exporter has not seen."""
    noise = torch.Generator().manual_seed(0)
    differences = []
    for count in (1, 3):
        images = torch.randn(count, *exported.preprocessing.input_size, generator=noise)
        expected = model(images)
        differences.append(float((exported.forward(images) - expected).abs().max()))
        # A square root near zero magnifies rounding, in any runtime.
        rounding = float((model(images * (1 + 1e-6)) - expected).abs().max())
        if not differences[-1] <= TOLERANCE * max(1, float(expected.abs().max())) + 10 * rounding:
            raise SattnError(
                f"The exported model differs from PyTorch by {differences[-1]:.2g} at batch "
                f"{count}, so nothing was written. Use this model from PyTorch."
            )
    return max(differences)
