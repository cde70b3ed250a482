"""Attention layers. Each gate is one file, and one entry of `GATES`."""

from timm_sattn.layers.cbam import CbamGate
from timm_sattn.layers.eca import EcaGate
from timm_sattn.layers.gate import Gate
from timm_sattn.layers.streamlined import PaperGate, StreamlinedGate

GATES: dict[str, type[Gate]] = {"streamlined": StreamlinedGate, "cbam": CbamGate, "eca": EcaGate}

__all__ = ["GATES", "CbamGate", "EcaGate", "Gate", "PaperGate", "StreamlinedGate"]
