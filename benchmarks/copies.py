"""How many copies are found in a data set, and how many of its own images pass for copies.

Each kind of copy is made of 1,000 images, and searched for among all images of all splits.
"""

import argparse
import io
import random
from collections.abc import Sequence

import numpy as np
from PIL import Image

from timm_sattn.data.dataset import Dataset
from timm_sattn.data.depth import Reading
from timm_sattn.data.images import read_image
from timm_sattn.data.marks import bundles, copy_pairs, marks_of
from timm_sattn.data.samples import Sample
from timm_sattn.data.scan import Scan
from timm_sattn.data.sources import open_dataset


def jpeg(image: Image.Image) -> bytes:
    image.save(content := io.BytesIO(), "JPEG", quality=75)
    return content.getvalue()


def half(image: Image.Image, resample: str = "BICUBIC") -> Image.Image:
    return image.resize((image.width // 2, image.height // 2), Image.Resampling[resample])


COPIES = {
    "JPEG 75": jpeg,
    "half, bicubic": half,
    "half, bilinear": lambda image: half(image, "BILINEAR"),
    "half, Lanczos": lambda image: half(image, "LANCZOS"),
    "half, nearest": lambda image: half(image, "NEAREST"),
    "half and JPEG 75": lambda image: jpeg(half(image)),
}


def marked(samples: Sequence[Sample]) -> list[Sample]:
    return Scan(Dataset("", samples), False, Reading()).split("train")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    for data in parser.parse_args().data:
        samples = marked(open_dataset(data).samples)
        numbers, pairs = copy_pairs(marks_of(samples))
        matched = np.isin(numbers, pairs).sum()
        print(
            f"{data}: {matched} of {len(samples):,} have a near copy ({matched / len(samples):.3%})"
        )
        rows = random.Random(1).sample(range(len(samples)), min(1000, len(samples)))
        for name, copy in COPIES.items():
            found = bundles(samples + marked([Sample(copy(read_image(samples[r]))) for r in rows]))
            print(
                f"  {name}: {np.mean(found[rows] == found[len(samples) :]):.1%} found", flush=True
            )


if __name__ == "__main__":
    main()
