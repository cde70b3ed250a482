"""A model that is loaded once and ready to run, whatever runs it. Threads may share it."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from timm_sattn import hardware, heatmaps
from timm_sattn.console import progress
from timm_sattn.data.decoding import Batch, decode_stream, report_unreadable
from timm_sattn.data.inputs import AnyImages, OneImage, samples_in
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.data.samples import Sample
from timm_sattn.errors import SattnError, some, suggest
from timm_sattn.inference.maps import Maps, class_maps, glimpse_maps
from timm_sattn.models.folding import folded
from timm_sattn.models.traits import pre_logits
from timm_sattn.storage.model_config import ModelConfig
from timm_sattn.tasks import Task
from timm_sattn.tasks.labels import clean_label

#: For answers, a large JPEG is decoded at no less than this many times the model's size.
MARGIN = 3
# Pixels in a batch. A CPU is fastest while a layer's activations fit its cache.
_BATCH_PIXELS = {"cpu": 8 * 224**2, "cuda": 64 * 224**2}


@dataclass(frozen=True)
class Prediction:
    #: The path, or `image N` for one that has no file.
    file: str
    #: The likeliest first. Both are empty if there is an `error`.
    labels: list[str]
    probs: list[float]
    error: str | None = None
    #: Whether it falls short of the `min_precision` that was asked for.
    unsure: bool = False


@dataclass(frozen=True)
class Evidence:
    """Where in an image a model finds a class."""

    label: str
    prob: float
    #: What the model saw of the image, and a map of 0 to 1 of the same size.
    image: Image.Image
    heat: np.ndarray

    def overlay(self) -> Image.Image:
        return heatmaps.overlay(self.image, self.heat)


@dataclass(frozen=True)
class Classifier:
    #: The model's float input on `device` -> logits.
    forward: Callable[[Tensor], Tensor]
    config: ModelConfig
    device: torch.device
    #: Where the record of the images that it has seen would be.
    record: Path | None = None

    @classmethod
    def of(
        cls, model: nn.Module, config: ModelConfig, device: torch.device, inplace: bool = False
    ) -> Classifier:
        """In PyTorch, folded. Unless `inplace`, the model is left as it is."""
        return cls(folded(model, device, inplace), config, device)

    def __repr__(self) -> str:
        config = self.config
        return f"Classifier({config.architecture}, {config.num_classes} classes, {self.device})"

    @property
    def module(self) -> Any:
        if not isinstance(self.forward, nn.Module):
            raise SattnError("An ONNX file gives only logits. Use the folder that it came from.")
        return self.forward

    @cached_property
    def labels(self) -> list[str]:
        return self.config.labels

    @cached_property
    def preprocessing(self) -> Preprocessing:
        return self.config.preprocessing

    @property
    def task(self) -> Task:
        return self.config.timm_sattn.task

    def predict(
        self, images: AnyImages, topk: int | None = None, min_precision: float | None = None
    ) -> list[Prediction]:
        """Each image's five likeliest labels, or all that a multi-label model finds.

        An image that cannot be read gets an `error`. With `min_precision`, so many answers
        are `unsure` that at least this share of the others is right.
        """
        return list(self.stream(images, topk, min_precision))

    def stream(
        self, images: AnyImages, topk: int | None = None, min_precision: float | None = None
    ) -> Iterator[Prediction]:
        """`predict`, one result at a time."""
        if topk is not None and topk < 1:
            raise SattnError(f"--topk must be 1 or more, not {topk}.")
        labels, least = self.labels, 0 if min_precision is None else self.threshold(min_precision)
        for samples, batch, logits in self.outputs(samples_in(images), MARGIN):
            if not batch.rows:
                yield from (
                    Prediction(str(s), [], [], batch.errors[n]) for n, s in enumerate(samples)
                )
                continue
            answers = dict(
                zip(batch.rows, self.task.named_answers(logits, labels, topk), strict=True)
            )
            finite = dict(
                zip(batch.rows, logits.isfinite().flatten(1).all(1).tolist(), strict=True)
            )
            below = (self.task.confidence(logits) < least).nonzero() if least else ()
            unsure = {batch.rows[at] for at in below}
            for row, sample in enumerate(samples):
                if finite.get(row):
                    yield Prediction(str(sample), *answers[row], unsure=row in unsure)
                else:
                    overflow = f"{sample}: the model's logits overflow on this image."
                    yield Prediction(str(sample), [], [], batch.errors.get(row, overflow))

    def threshold(self, precision: float) -> float:
        """The probability from which answers have this precision, with 95% confidence."""
        if not 0 < precision < 1:
            raise SattnError(f"--min-precision is a share such as 0.95, and not {precision:g}.")
        if not self.task.calibration:
            raise SattnError(
                "This model has no checked answers to support a precision. Train it with "
                "validation images, or leave out --min-precision."
            )
        return self.task.calibration.threshold_for(precision)

    def embed(self, images: AnyImages) -> np.ndarray:
        """(N, D) float32: what the model's head sees of each image."""
        run, parts = partial(pre_logits, self.module), []
        for _, batch, features in self.outputs(samples_in(images), MARGIN, run):
            report_unreadable(list(batch.errors.values()))
            parts.append(features.flatten(1).numpy())
        if not parts:
            raise SattnError("No images were given.")
        return np.concatenate(parts)

    def explain(
        self,
        image: OneImage,
        label: str | int | None = None,
        method: str = "cam",
        stage: int | None = None,
    ) -> Evidence:
        """The evidence for a label, or for the likeliest one."""
        if len(samples := list(samples_in(image))) != 1:
            raise SattnError(f"This explains one image, not {len(samples):,}.")
        [(_, batch, inputs)] = self.inputs(samples, MARGIN)
        report_unreadable(list(batch.errors.values()))
        maps, seen = self.maps(inputs, label, method, stage), Image.fromarray(batch.pixels[0])
        heat = heatmaps.enlarge(maps.heat[0].numpy(), seen.size)
        return Evidence(*self.captions(inputs, maps)[0], seen, heat)

    def captions(self, inputs: Tensor, maps: Maps) -> list[tuple[str, float]]:
        """What each map is for, and its probability: a class, or else the whole answer."""
        if self.task.FLAT:
            return [
                (self.labels[n], float(p)) for n, p in zip(maps.classes, maps.probs, strict=True)
            ]
        answers = self.task.named_answers(self.forward(inputs), self.labels, 1)
        return [(names[0], probs[0]) for names, probs in answers]

    def maps(
        self,
        inputs: Tensor,
        label: str | int | None = None,
        method: str = "cam",
        stage: int | None = None,
    ) -> Maps:
        classes = None if label is None else torch.full((len(inputs),), self._number(label))
        if hasattr(self.module, "trace"):
            return glimpse_maps(self.module, inputs, classes, self.task.probabilities)
        return class_maps(self.module, inputs, classes, method, stage, self.task.probabilities)

    def inputs(
        self, samples: Iterable[Sample], margin: float | None = None
    ) -> Iterator[tuple[list[Sample], Batch, Tensor]]:
        """Each batch as given, as decoded, and with its readable images as the model's input."""
        preprocessing = self.preprocessing
        height, width = preprocessing.size
        pixels = _BATCH_PIXELS.get(self.device.type, _BATCH_PIXELS["cpu"])
        size, decode = (
            min(64, max(1, pixels // (height * width))),
            partial(preprocessing.pixels, margin=margin),
        )
        for part, batch in decode_stream(samples, decode, size):
            yield part, batch, preprocessing.normalize(batch.images.to(self.device))

    def outputs(
        self,
        samples: Iterable[Sample],
        margin: float | None = None,
        run: Callable[[Tensor], Tensor] | None = None,
    ) -> Iterator[tuple[list[Sample], Batch, Tensor]]:
        """The same with their logits, or with what `run` makes of them."""
        total, bar = len(samples) if isinstance(samples, Sized) else None, None
        with ExitStack() as stack:
            for number, (part, batch, images) in enumerate(self.inputs(samples, margin)):
                values = torch.empty(0, self.config.num_classes)
                if batch.rows:
                    with torch.inference_mode(), hardware.full_precision(self.device):
                        values = (run or self.forward)(images).cpu()
                yield part, batch, values
                if number == 1:  # A call on a few images pays for no progress bar.
                    bar = stack.enter_context(progress("Classifying", total, done=len(part)))
                if bar is not None:
                    bar.update(len(part))

    def _number(self, label: str | int) -> int:
        """A label wins over a number, since labels may be numbers themselves."""
        text, labels = clean_label(str(label)), self.labels
        if isinstance(label, str):
            if text in labels:
                return labels.index(text)
            for number, known in enumerate(labels):  # ImageNet's labels list several names.
                if text in known.split(", "):
                    return number
        if text.isdecimal() and int(text) < len(labels):
            return int(text)
        hint = suggest(text, labels) or f" It has {some(labels)}."
        raise SattnError(f"The model has no class '{label}'.{hint}")
