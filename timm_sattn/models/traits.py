"""What a model declares of itself through its parts, so that nothing is guessed from its name."""

from typing import Any

from torch import Tensor, nn

from timm_sattn.models.families import family_in


def papers_of(model: nn.Module) -> list[str]:
    """The citations of its methods, gates and backbone."""
    family, own = family_in(model), (getattr(module, "paper", "") for module in model.modules())
    return [*filter(None, dict.fromkeys([*own, family.paper if family else ""]))]


def has_attention(model: nn.Module) -> bool:
    """Whether it has one of our methods, or a gate in timm's slot for one."""
    return any(
        hasattr(module, "paper") or not isinstance(getattr(module, "se", None), nn.Identity | None)
        for module in model.modules()
    )


def pre_logits(model: Any, images: Tensor) -> Tensor:
    """What its head sees."""
    if hasattr(model, "embed"):
        return model.embed(images)
    return model.forward_head(model.forward_features(images), pre_logits=True)
