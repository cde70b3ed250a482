"""`audit` against cleanlab on DINOv2-S features, with a tenth of the labels flipped.

    python benchmarks/audit.py DATA... [--images 1500] [--seed 0]

Only training and validation images are read. cleanlab is installed by hand. Each contender runs in
a process of its own, and is scored by the average precision of its ranking.
"""

import argparse
import csv
import random
import tempfile
from pathlib import Path

import torch
from sklearn.metrics import average_precision_score
from timing import RIVAL, SATTN, interleave, print_machine, process

from timm_sattn.data.depth import Reading
from timm_sattn.data.plain_copy import copy_as_plain
from timm_sattn.data.sources import open_dataset


def write_noisy(data: str, folder: Path, count: int, seed: int) -> dict[str, bool]:
    """Each file, and whether its label is flipped."""
    chance, dataset = random.Random(seed), open_dataset(data)
    samples, flipped = [*dataset.train, *dataset.val], {}
    for row, sample in enumerate(chance.sample(samples, min(count, len(samples)))):
        number, flips = dataset.classes.index(sample.label), row % 10 == 0
        number += chance.randrange(1, len(dataset.classes)) * flips
        stem = folder / f"{number % len(dataset.classes):03}" / f"{row:06}"
        flipped[str(copy_as_plain(sample, stem, Reading()))] = flips
    return flipped


def precision_of(table: Path, flipped: dict[str, bool]) -> float:
    rows = csv.DictReader(table.read_text(encoding="utf-8").splitlines())
    scores = {row["file"]: float(row["score"]) for row in rows if row["kind"] == "label"}
    return 100 * average_precision_score([*flipped.values()], [scores.get(f, 0) for f in flipped])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--images", type=int, default=1500)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print_machine(torch.device("cpu"))
    for data in args.data:
        with tempfile.TemporaryDirectory() as scratch:
            folder, ours, theirs = (Path(scratch, name) for name in ("data", "a.csv", "b.csv"))
            flipped = write_noisy(data, folder, args.images, args.seed)
            peer = [*RIVAL, Path(__file__).with_name("cleanlab_peer.py"), folder, theirs]
            audit = [*SATTN, "audit", folder, "--out", Path(scratch, "a.html"), "--csv", ours]
            seconds = interleave({"audit": process(*audit), "cleanlab": process(*peer)}, 1, 0)
            cells = (
                f"{name} {precision_of(table, flipped):.1f} in {seconds[name]:.0f} s"
                for name, table in zip(seconds, (ours, theirs), strict=True)
            )
            print(f"{data}, {len(flipped):,} images: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
