"""A teacher for distillation, which sees the student's batch in its own way."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms.v2.functional import rgb_to_grayscale

from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.errors import SattnError, some
from timm_sattn.models.folding import folded
from timm_sattn.storage.model_folder import load_model
from timm_sattn.tasks import Task


class Teacher:
    """The student's input -> the teacher's logits, in the student's order of classes."""

    def __init__(
        self,
        name: str,
        student: Preprocessing,
        classes: Sequence[str],
        task: Task,
        device: torch.device,
    ) -> None:
        if not task.FLAT:
            raise SattnError(f"A teacher cannot teach {task.kind} data. Leave out kd_model_name.")
        model, config = load_model(name)
        own = config.class_names if set(config.class_names) == set(classes) else config.labels
        if odd := sorted(set(own) ^ set(classes)):
            raise SattnError(
                f"The teacher and the data differ in the classes {some(map(repr, odd))}. Fine-tune "
                "the teacher on this data first."
            )
        if config.timm_sattn.task.kind != task.kind:
            raise SattnError(
                f"The teacher is no {task.kind} model. Fine-tune it on this data first."
            )
        self.model: nn.Module = folded(model, device, inplace=True)
        self.student, self.own = student, config.preprocessing
        self.order = torch.tensor([own.index(label) for label in classes], device=device)

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        pixels = self.student.denormalize(images)
        if self.own.size != self.student.size:
            mode = "bicubic" if self.own.interpolation == "bicubic" else "bilinear"
            pixels = F.interpolate(pixels, self.own.size, mode=mode, antialias=True)
        if self.own.input_size[0] == 1:
            pixels = rgb_to_grayscale(pixels)
        images = self.own.normalize(pixels.expand(-1, 3, -1, -1))
        return self.model(images.contiguous(memory_format=torch.channels_last))[
            :, self.order
        ].float()
