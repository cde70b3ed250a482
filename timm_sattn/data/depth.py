"""How sample values and transparency become 8-bit colour. A model stores its choice."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

Kind = Literal["uint8", "integer", "real"]
#: The values that become black and white.
Range = tuple[float, float]
FULL_BYTE = (0.0, 255.0)
_GROUNDS = (255, 0, 128)


class Values(NamedTuple):
    """The kind of an image's samples, and their extremes."""

    kind: Kind
    lowest: float
    highest: float

    def evident_range(self) -> Range:
        """The smallest usual range that holds them, such as 0 to 4,095 or -1 to 1."""
        low = -(2.0 ** math.ceil(math.log2(-self.lowest))) if self.lowest < 0 else 0.0
        span = self.highest - low
        if self.kind != "real" and span == 1:
            return low, low + 1
        if self.kind == "real" and span <= 64:
            # Dark images and a resampler's overshoot both belong to the range of 0 to 1.
            unit = span == 0 or 1 / 16 < span <= 1.25
            return low, low + (1 if unit else 2.0 ** math.ceil(math.log2(span)))
        bits = 2 * math.ceil(math.log2(max(span + 1, 256)) / 2)
        return low, low + 2**bits - 1


@dataclass(frozen=True)
class Reading:
    """A range for each kind of sample. Without one, an image gets its own evident range."""

    uint8: Range | None = None
    integer: Range | None = None
    real: Range | None = None
    #: What lies behind transparent pixels: always white, or white unless that hides the shape.
    ground: Literal["white", "contrast"] = "contrast"

    @classmethod
    def for_all(cls, images: Iterable[Values]) -> Reading:
        """One range for all images of a kind, so that a dark image stays darker than the rest."""
        extremes: dict[str, Values] = {}
        for kind, lowest, highest in set(images):
            _, low, high = extremes.get(kind, (kind, lowest, highest))
            extremes[kind] = Values(kind, min(low, lowest), max(high, highest))
        return cls(**{kind: v.evident_range() for kind, v in extremes.items()})  # type: ignore[arg-type]

    def range_for(self, values: Values) -> Range:
        return getattr(self, values.kind) or values.evident_range()


def to_bytes(samples: np.ndarray, scale: Range) -> np.ndarray:
    low, high = scale
    shares = (samples.astype(np.float64) - low) / (high - low)
    # A few hot pixels are clipped. An image of another depth would turn white.
    if samples.dtype != np.uint8 and np.mean(np.abs(shares - 0.5) > 1.5) > 0.01:
        raise ValueError(
            f"its values of {samples.min():g} to {samples.max():g} are far outside the "
            f"{low:g} to {high:g} of the model's training images"
        )
    return (shares.clip(0, 1) * 255).round().astype(np.uint8)


def on_ground(colours: Image.Image, alpha: Image.Image, reading: Reading) -> Image.Image:
    """Lay an RGB image on white, black or grey: the first on which most of it shows."""
    level = 255
    if reading.ground == "contrast":
        counts = colours.convert("L").histogram(alpha)
        hidden = [sum(counts[max(0, g - 32) : g + 33]) / max(1, sum(counts)) for g in _GROUNDS]
        level = _GROUNDS[np.argmin(np.maximum(hidden, 0.25))]
    ground = Image.new("RGBA", colours.size, (level, level, level, 255))
    return Image.alpha_composite(ground, Image.merge("RGBA", (*colours.split(), alpha))).convert(
        "RGB"
    )
