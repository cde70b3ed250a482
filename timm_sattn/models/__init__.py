"""The registered models, their weights, and their folded and low-rank forms."""

from timm_sattn.models import resnet
from timm_sattn.models.fine_grained import registry

__all__ = ["registry", "resnet"]
