"""The calibration error after training on a few images, and what `--min-precision` then gives.

    python benchmarks/calibration.py DATA [--images 300] [--scored 2000] [--model NAME]

Without a test split, other training images are scored. Without `--model`, it is `--recipe probe`.
"""

import argparse
import random
import tempfile

import pandas as pd
import torch
from timing import print_machine

import timm_sattn
from timm_sattn import hardware
from timm_sattn.data.sources import open_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--images", type=int, default=300)
    parser.add_argument("--scored", type=int, default=2000)
    parser.add_argument("--model")
    args = parser.parse_args()
    hardware.keep_freed_memory()
    print_machine(torch.device("cpu"))
    dataset, chance = open_dataset(args.data), random.Random(0)
    known = chance.sample(dataset.train, len(dataset.train))
    parts = {
        "train": known[: args.images],
        "test": chance.sample(dataset.test or known[args.images :], args.scored),
    }
    rows = [(s.source, s.label, split) for split, samples in parts.items() for s in samples]
    with tempfile.TemporaryDirectory() as out:
        options = {"model": args.model} if args.model else {"recipe": "probe"}
        [run] = timm_sattn.train(
            pd.DataFrame(rows, columns=["image", "label", "split"]), out, **options
        )
        calibration, scores = timm_sattn.load(out).task.calibration, run.scores
    print(f"{args.data}, {run.title}: top-1 {scores.top1:.1f}, calibration error {scores.ece:.1f}")
    try:
        threshold = calibration.threshold_for(0.9)
        [(_, coverage, precision)] = (row for row in scores.coverage if row[0] == threshold)
        print(f"Asked for 90%, it answers {coverage:.1f}%, and {precision:.1f}% are right.")
    except timm_sattn.SattnError as error:
        print(error)


if __name__ == "__main__":
    main()
