"""A model that is ready to run, with its labels and preprocessing, whatever runs it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import torch
from timm.utils import reparameterize_model
from torch import Tensor, nn

from timm_sattn.console import progress
from timm_sattn.data.decoding import Batch, decode_batches, in_batches
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.data.samples import Sample
from timm_sattn.storage.model_config import ModelConfig
from timm_sattn.tasks import Task

# Pixels in a batch. A CPU is fastest while a layer's activations fit its cache.
_BATCH_PIXELS = {"cpu": 8 * 224**2, "cuda": 64 * 224**2}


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
    ) -> "Classifier":
        """In PyTorch, folded. Unless `inplace`, the model is left as it is."""
        return cls(folded(model, device, inplace), config, device)

    @property
    def module(self) -> nn.Module:
        assert isinstance(self.forward, nn.Module)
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

    def inputs(
        self, samples: Sequence[Sample], margin: float | None = None
    ) -> Iterator[tuple[Batch, Tensor]]:
        """Each batch as decoded, and its readable images as the model's input."""
        preprocessing = self.preprocessing
        height, width = preprocessing.size
        pixels = _BATCH_PIXELS.get(self.device.type, _BATCH_PIXELS["cpu"])
        batches = in_batches(range(len(samples)), min(256, max(1, pixels // (height * width))))
        with progress("Classifying", len(samples)) as bar:
            for batch in decode_batches(
                samples, partial(preprocessing.pixels, margin=margin), batches
            ):
                yield batch, preprocessing.normalize(batch.images.to(self.device))
                bar.update(len(batch.rows) + len(batch.errors))

    def logits(
        self, samples: Sequence[Sample], margin: float | None = None
    ) -> Iterator[tuple[Batch, Tensor]]:
        for batch, images in self.inputs(samples, margin):
            with torch.inference_mode(), full_precision():
                logits = self.forward(images) if batch.rows else torch.empty(0, len(self.labels))
            yield batch, logits.cpu()


@contextmanager
def full_precision() -> Iterator[None]:
    """A GPU would otherwise round float32 convolutions, and disagree with a CPU."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@torch.inference_mode(False)
def folded(model: nn.Module, device: torch.device, inplace: bool = False) -> nn.Module:
    """The model in its fastest exact form, frozen."""
    model = reparameterize_model(model, inplace).eval().requires_grad_(False)
    return model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
