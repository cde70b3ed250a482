"""An image, and what is known of it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

#: A file, a file's bytes, an image that is open already, or uint8 pixels.
Source = Path | bytes | Image.Image | np.ndarray
ID_BYTES = 6


@dataclass(frozen=True, eq=False, slots=True)
class Sample:
    source: Source
    #: The same wherever the data set lies, such as a path relative to its root.
    name: str = ""
    label: str = ""
    #: Rows of pixels at the bottom that are no part of the picture.
    banner: int = 0
    #: What it shares a side of the split with: a patient, a video. Empty if it stands alone.
    group: str = ""
    #: What the image shows, from `marks.mark_of`. Empty until it has been scanned.
    mark: bytes = b""
    #: Whether its file lies in our cache, where a path would mean nothing to the user.
    unpacked: bool = False

    @property
    def id(self) -> bytes:
        """Equal for exact copies, whatever their names."""
        return self.mark[:ID_BYTES]

    def __str__(self) -> str:
        return (
            str(self.source) if isinstance(self.source, Path) and not self.unpacked else self.name
        )
