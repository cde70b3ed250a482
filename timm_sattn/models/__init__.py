"""The registered models, their weights, and their folded and low-rank forms."""

from timm_sattn.models import resnet

__all__ = ["resnet"]
