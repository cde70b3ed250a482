"""Fine-tuning on uneven classes, with each kind of balancing and with none.

    python benchmarks/uneven.py WORK --elpv DIR --cifar10 DIR [--tune] [--flags FLAGS]

ELPV has its four levels of defect, and every fourth image is a test image. CIFAR-10's classes fall
from 1,000 training images to 10. `--tune` scores other training images, and no test image.
"""

import argparse
import csv
import shlex
import subprocess
from pathlib import Path

import torch
from elpv_labels import elpv_labels
from few_images import by_class
from timing import SATTN, print_machine

from timm_sattn.data.sources import open_dataset
from timm_sattn.storage.run_folder import read_run

Row = tuple[object, str, str]


def elpv(source: Path, tune: bool) -> list[Row]:
    lines = [line for row, line in enumerate(elpv_labels(source)) if row % 4 or not tune]
    return [
        (source / path, level[:4], "train" if row % 4 else "test")
        for row, (path, level, _) in enumerate(lines)
    ]


def cifar10(source: Path, tune: bool) -> list[Row]:
    dataset = open_dataset(source)
    classes = by_class(list(dataset.train))
    train = [s for k, own in enumerate(classes) for s in own[: round(1000 / 100 ** (k / 9))]]
    test = [s for own in classes for s in own[-200:]] if tune else dataset.test
    return [(s, s.label, split) for split, own in (("train", train), ("test", test)) for s in own]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--elpv", type=Path)
    parser.add_argument("--cifar10", type=Path)
    parser.add_argument("--flags", default="", help="for train, such as '--model resnet18'")
    parser.add_argument("--kinds", nargs="+", default=["none", "logits", "weights", "sampling"])
    parser.add_argument("--tune", action="store_true")
    args = parser.parse_args()
    print_machine(torch.device("cpu"))
    args.work.mkdir(parents=True, exist_ok=True)
    for rows_of in (one for one in (elpv, cifar10) if getattr(args, one.__name__)):
        table = args.work / f"{rows_of.__name__}{'-tune' * args.tune}.csv"
        with table.open("w", encoding="utf-8", newline="") as stream:
            rows = rows_of(getattr(args, rows_of.__name__).resolve(), args.tune)
            csv.writer(stream).writerows([("path", "label", "split"), *rows])
        for kind in args.kinds:
            out = args.work / f"{table.stem}-{kind}"
            words = ["train", table, "--out", out, *shlex.split(args.flags)]
            words += ["--set", f"sattn.balance={kind}"] * (kind != "default")
            subprocess.run([*SATTN, *map(str, words)], check=True, capture_output=True)
            scores = read_run(out).scores
            print(
                f"{table.stem}, {kind}: mean per class {scores.mean_per_class:.1f}, top-1 "
                f"{scores.top1:.1f}, calibration error {scores.ece:.1f}, {scores.n:,} images",
                flush=True,
            )


if __name__ == "__main__":
    main()
