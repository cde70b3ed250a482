"""Attention layers. Each fits the `se` slot of timm's ResNet blocks."""

from timm_sattn.layers.cbam import CbamGate
from timm_sattn.layers.eca import EcaGate
from timm_sattn.layers.gate import Gate
from timm_sattn.layers.streamlined import PaperGate, StreamlinedGate

__all__ = ["CbamGate", "EcaGate", "Gate", "PaperGate", "StreamlinedGate"]
