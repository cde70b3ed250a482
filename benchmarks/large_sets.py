"""One epoch of ResNet-18 as the data set grows, and what hashing and copy detection add to it.

The images are generated: smooth blotches under noise, so that they compress as photos do. The
added time is that of marking every image, beyond decoding it, and of every search for copies.
"""

import argparse
import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageChops
from timing import SATTN, interleave, print_machine

from timm_sattn import hardware
from timm_sattn.data.conflicts import conflicts_in
from timm_sattn.data.decoding import in_batches, parallel_map
from timm_sattn.data.depth import Reading
from timm_sattn.data.images import read_image
from timm_sattn.data.marks import SKETCH_SIDE, bundles
from timm_sattn.data.scan import Scan
from timm_sattn.data.sources import open_dataset
from timm_sattn.data.summary import DataSummary
from timm_sattn.storage.lineage import split_for_training
from timm_sattn.storage.run_folder import read_run
from timm_sattn.storage.seen import Seen

#: Width and height, and how many.
SETS = {"small": ((32, 32), [10_000, 100_000]), "photos": ((4000, 3000), [250, 1000])}


def write(root: Path, size: tuple[int, int], numbers: range) -> None:
    noise = Image.effect_noise(size, 6).convert("RGB")
    for number in numbers:
        blotches = np.random.default_rng(number).integers(0, 256, (6, 6, 3), np.uint8)
        image = Image.fromarray(blotches).resize(size, Image.Resampling.BILINEAR)
        (root / str(number % 10)).mkdir(parents=True, exist_ok=True)
        image = ImageChops.add(image, noise, offset=-128)
        image.save(root / f"{number % 10}/{number}.jpg", quality=90)


def decode(samples: list) -> None:
    for sample in samples:
        read_image(sample, (SKETCH_SIDE, SKETCH_SIDE))


def searches(scan: Scan) -> None:
    """All that a run does with the marks."""
    split = split_for_training(scan, Seen(), train_on_val=False)
    conflicts_in(scan.whole())
    DataSummary.of(scan.dataset, scan.whole())
    bundles(Seen.of(split.train, split.val).sift(scan.split("train")).unseen)


def added_seconds(data: Path) -> tuple[float, float]:
    dataset = open_dataset(data)
    batches = in_batches(dataset.train, int(np.clip(len(dataset.train) // 64, 8, 256)))
    scan = Scan(dataset, False, Reading())
    scan.whole()
    work = {
        "decode": lambda: list(parallel_map(decode, batches, hardware.cores())),
        "scan": lambda: Scan(dataset, False, Reading()).whole(),
        "search": partial(searches, scan),
    }
    seconds = interleave(work, rounds=2, warm_up=0)
    return seconds["scan"] - seconds["decode"], seconds["search"]


def epoch(data: Path, out: Path) -> tuple[float, float, float]:
    """Seconds of the whole command and of its training alone, and its peak memory in GiB."""
    words = [*SATTN, "train", data, "--out", out, "--model", "resnet18", "--epochs", "1"]
    started = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    _, status, usage = os.wait4(subprocess.Popen([*words, "--device", "cpu"], **quiet).pid, 0)
    assert status == 0
    seconds = time.perf_counter() - started
    return seconds, read_run(out).history[-1]["seconds"], usage.ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    print_machine(torch.device("cpu"))
    for name in parser.parse_args().sets:
        size, counts = SETS[name]
        with tempfile.TemporaryDirectory() as scratch:
            data = Path(scratch, "data")
            for have, count in zip([0, *counts], counts, strict=False):
                jobs = in_batches(range(have, count), 50)
                list(parallel_map(partial(write, data, size), jobs, hardware.cores()))
                whole, training, memory = epoch(data, Path(scratch, str(count)))
                marking, searching = added_seconds(data)
                added = marking + searching
                print(
                    f"{count:,} {name}: command {whole:.0f} s, epoch {training:.0f} s, "
                    f"peak {memory:.2f} GiB; marking {marking:.1f} s, searching {searching:.1f} s: "
                    f"{added / (whole - added):.1%} of the rest, {added / training:.1%} of epoch",
                    flush=True,
                )


if __name__ == "__main__":
    main()
