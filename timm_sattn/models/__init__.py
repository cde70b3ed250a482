"""The registered models, their weights, and their folded and low-rank forms."""

from timm_sattn.models import registered
from timm_sattn.models.fine_grained import registry
from timm_sattn.models.glimpse import registry as glimpse_registry

__all__ = ["glimpse_registry", "registered", "registry"]
