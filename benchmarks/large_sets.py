"""Time and peak memory of one epoch, as the data set grows.

The model is a tiny ResNet and the images are generated, so that the data path is what is measured.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timing import SATTN, print_machine

TINY = "model_kwargs={layers: [1, 1, 1, 1], channels: [8, 8, 8, 8]}"


def grow(root: Path, numbers: range, side: int) -> None:
    for number in numbers:
        blotches = np.random.default_rng(number).integers(0, 256, (6, 6, 3), np.uint8)
        (root / str(number % 10)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(blotches).resize((side, side), Image.BILINEAR).save(
            root / f"{number % 10}/{number}.jpg"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", nargs="+", type=int, default=[10_000, 100_000])
    parser.add_argument("--side", type=int, default=96, help="of the images; the input is 64 px")
    args = parser.parse_args()
    print_machine(torch.device("cpu"))
    with tempfile.TemporaryDirectory() as scratch:
        for have, count in zip([0, *args.counts], args.counts, strict=False):
            grow(Path(scratch, "data"), range(have, count), args.side)
            words = [
                *SATTN,
                "train",
                f"{scratch}/data",
                "--out",
                f"{scratch}/{count}",
                "--epochs",
                "1",
            ]
            words += ["--img-size", "64", "--batch-size", "128", "--device", "cpu"]
            started = time.perf_counter()
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            child = subprocess.Popen([*words, "--set", "pretrained=false", "--set", TINY], **quiet)
            _, status, usage = os.wait4(child.pid, 0)
            assert status == 0
            seconds = time.perf_counter() - started
            print(f"{count:,} images: {seconds:.0f} s, peak {usage.ru_maxrss / 2**20:.2f} GiB")


if __name__ == "__main__":
    main()
