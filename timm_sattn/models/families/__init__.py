"""The kinds of backbone that take gates. Each is one file, and one entry of `FAMILIES`."""

from torch import nn

from timm_sattn.models.families import convnext, resnet
from timm_sattn.models.families.family import Family, GatedBlock

FAMILIES = (resnet.FAMILY, convnext.FAMILY)


def family_in(model: nn.Module) -> Family | None:
    """The family of a model, or of the first backbone inside it."""
    found = (f for module in model.modules() for f in FAMILIES if isinstance(module, f.network))
    return next(found, None)


__all__ = ["FAMILIES", "Family", "GatedBlock", "family_in"]
