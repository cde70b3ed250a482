"""Efficient channel attention: each channel's weight comes from its few neighbours' means."""

from typing import Any

from torch import Tensor, nn

from timm_sattn.layers.gate import Gate, by_mean_alone


class EcaGate(Gate):
    neutral = 0.5
    paper = (
        "Wang et al., *ECA-Net: Efficient Channel Attention for Deep Convolutional Neural "
        "Networks*, 2020."
    )

    def __init__(self, channels: int, **factory: Any) -> None:
        super().__init__()
        # 3, 5, 5 and 7 over a ResNet-50's stages, as in the authors' released model.
        size = 3 if channels <= 256 else 5 if channels <= 1024 else 7
        self.conv = nn.Conv1d(1, 1, size, padding=size // 2, bias=False, **factory)
        nn.init.zeros_(self.conv.weight)

    def channel_weights(self, x: Tensor, mean: Tensor) -> Tensor:
        return self.conv(mean[:, None]).squeeze(1).sigmoid()

    scalings = by_mean_alone
