"""What the fine-grained models share: backbones, heads, and timm's model interface."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import timm
import torch
from timm.models import group_parameters
from torch import Tensor, nn
from torch.nn import functional as F

from timm_sattn.errors import SattnError
from timm_sattn.layers.crop import resized_crop

#: Logits and targets -> the mean loss. Targets are class numbers, or shares of each class.
Criterion = Callable[[Tensor, Tensor], Tensor]
#: A name that timm takes, or `{"model_name": ..., **its arguments}`.
Backbone = str | dict[str, Any]


class FineGrainedModel(nn.Module):
    """`backbones[0]` sees the whole image. `heads` holds all that depends on the classes."""

    #: Set while only the backbones are pretrained, so that no command predicts with random heads.
    untrained_heads = False
    backbones: Any
    heads: nn.ModuleList
    pretrained_cfg: dict[str, Any]

    def __init__(
        self,
        backbones: Sequence[Backbone | nn.Module],
        pretrained_backbone: bool = False,
        backbone_cache: str | None = None,
        drop_rate: float = 0.0,
        **backbone_args: Any,
    ) -> None:
        super().__init__()
        backbone_args["cache_dir"] = backbone_cache
        self.backbones = nn.ModuleList(
            self.network(name, pretrained_backbone, backbone_args) for name in backbones
        )
        self.drop = nn.Dropout(drop_rate)
        self.num_features = self.backbones[0].num_features
        self.feature_info = [
            {**info, "module": f"backbones.0.{info['module']}"}
            for info in getattr(self.backbones[0], "feature_info", ())
        ]

    @staticmethod
    def network(backbone: Any, pretrained: bool, args: dict[str, Any]) -> nn.Module:
        """A convolutional backbone, without its head."""
        args = ({"model_name": backbone} if isinstance(backbone, str) else backbone) | args
        name = args["model_name"]
        model: Any = timm.create_model(pretrained=pretrained, num_classes=0, **args)
        if model.pretrained_cfg.get("fixed_input_size") or not hasattr(model, "feature_info"):
            raise SattnError(
                f"The backbone must be convolutional, like a ResNet, and {name} is not."
            )
        for unused in ("pre_logits", "head"):  # VGG keeps 120 million parameters there.
            if hasattr(model, unused):
                setattr(model, unused, nn.Identity())
        return model

    def head_shapes(self) -> list[tuple[int, int]]:
        """Inputs and outputs of each head."""
        raise NotImplementedError

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        """With no classes, the model returns features."""
        self.num_classes, like = num_classes, next(self.parameters())
        self.heads = nn.ModuleList(
            nn.Linear(inputs, outputs, device=like.device, dtype=like.dtype)
            if num_classes
            else nn.Identity()
            for inputs, outputs in self.head_shapes()
        )

    def fitted_to(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """A method whose stored form has changed takes the checkpoint's form here."""
        return state

    def embed(self, images: Tensor) -> Tensor:
        """What the last head sees."""
        raise NotImplementedError

    def get_classifier(self) -> nn.Module:
        return self.heads[-1]

    def forward_features(self, x: Tensor) -> Tensor:
        return self.backbones[0].forward_features(x)

    def forward_intermediates(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        return self.backbones[0].forward_intermediates(x, *args, **kwargs)

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        for backbone in self.backbones:
            backbone.set_grad_checkpointing(enable)

    def group_matcher(self, coarse: bool = False) -> Callable[[str], int]:
        """Equal stages of all backbones share a group, and everything new is in the last."""
        groups = {
            f"backbones.{index}.{name}": group
            for index, backbone in enumerate(self.backbones)
            for name, group in group_parameters(
                backbone, backbone.group_matcher(coarse), reverse=True
            ).items()
        }
        return lambda name: groups.get(name, max(groups.values()) + 1)


@dataclass(frozen=True)
class Look:
    """All that a zooming model makes of a batch."""

    #: (N, K, 4) the regions that it chose.
    boxes: Tensor
    #: (N, classes) from each view, and last from all views' features joined.
    logits: list[Tensor]
    #: (N, D) all views' features joined.
    features: Tensor
    #: Whatever else the method's own loss needs.
    evidence: Sequence[Tensor] = ()


class Zooming(FineGrainedModel):
    """Looks at the whole image, chooses regions, and looks again at those."""

    def look(self, images: Tensor) -> Look:
        raise NotImplementedError

    def own_loss(self, look: Look, shares: Tensor, criterion: Criterion) -> Tensor:
        """The method's part of the loss. `shares` is (N, classes), each row summing to 1."""
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        logits = self.look(images).logits
        return torch.stack(logits).mean(0) if self.num_classes else logits[-1]

    def embed(self, images: Tensor) -> Tensor:
        return self.look(images).features

    def regions(self, images: Tensor) -> Tensor:
        """(N, K, 4) left, top, right, bottom, as shares of the image."""
        return self.look(images).boxes

    def training_loss(self, images: Tensor, targets: Tensor, criterion: Criterion) -> Tensor:
        """The hook that our trainer calls in place of `criterion(model(images), targets)`."""
        look = self.look(images)
        shares = targets if targets.ndim == 2 else F.one_hot(targets, self.num_classes).float()
        views = torch.stack([criterion(logits, shares) for logits in look.logits])
        return views.mean() + self.own_loss(look, shares, criterion)


def zoom(images: Tensor, boxes: Tensor, share: float = 1.0) -> Tensor:
    """Each box, at `share` of the images' size: (N, C, H, W), (N, K, 4) -> (N * K, C, h, w)."""
    height, width = (max(min(side, 32), round(side * share)) for side in images.shape[2:])
    images = images[:, None].expand(-1, boxes.shape[1], -1, -1, -1).flatten(0, 1)
    return resized_crop(images, boxes.flatten(0, 1).to(images.dtype), (height, width))


def confidence(logits: Tensor, shares: Tensor) -> Tensor:
    """The probability of the true class."""
    return (logits.float().softmax(-1) * shares).sum(-1)
