"""The registered models, their weights, and their folded and low-rank forms."""

from timm_sattn.models import registered
from timm_sattn.models.fine_grained import registry

__all__ = ["registered", "registry"]
