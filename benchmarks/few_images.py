"""`train` against a frozen DINOv2, fastai and train.py, from ten images a class up.

    python benchmarks/few_images.py WORK --aircraft DIR --flowers DIR --elpv DIR --cifar100 DIR \\
        --mnist DIR --contenders default probe dinov2

Each case is written as `train` and `test` folders, which every contender reads in a process of its
own. Results gather in few_images.json beside this file, so the cases can be run in parts. With
`--tune`, the test folder is drawn from other training images, and no test image is read.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from elpv_labels import elpv_labels
from timing import RIVAL, SATTN, print_machine

from timm_sattn import hardware
from timm_sattn.data.depth import Reading
from timm_sattn.data.plain_copy import copy_as_plain
from timm_sattn.data.samples import Sample
from timm_sattn.data.sources import open_dataset

SETS = ("aircraft", "flowers", "elpv", "cifar100", "mnist")
#: About this many test images are drawn for each set, evenly over its classes.
TEST_IMAGES = 500
PEERS = [*RIVAL, Path(__file__).with_name("peers.py")]
OURS = {
    "default": [],
    "probe": ["--recipe", "probe"],
    "probe-streamlined": ["--recipe", "probe", "--model", "streamlined_resnet50"],
    "streamlined": ["--model", "streamlined_resnet50"],
    "streamlined-random-head": ["--model", "streamlined_resnet50", "--set", "sattn.head=random"],
}
# Its start: the fitted head, and an epoch that moves no weight and no statistic.
OURS["streamlined-frozen"] = [*OURS["streamlined"], "--epochs", "1", "--lr", "1e-12"]
OURS["streamlined-frozen"] += ["--set", "warmup_epochs=0", "--set", "sattn.gentle=true"]


def train_and_test(name: str, source: Path) -> tuple[list[Sample], list[Sample]]:
    """Of a set with no test split, every fourth image is one."""
    if name == "elpv":
        lines = elpv_labels(source)
        samples = [Sample(source / path, path, str(float(defect) > 0)) for path, defect, _ in lines]
    elif (dataset := open_dataset(source)).test:
        return list(dataset.train), list(dataset.test)
    else:
        samples = list(dataset.train)
    return [sample for row, sample in enumerate(samples) if row % 4], samples[::4]


def by_class(samples: list[Sample]) -> list[list[Sample]]:
    classes = defaultdict(list)
    for sample in random.Random(1).sample(samples, len(samples)):
        classes[sample.label].append(sample)
    return [classes[label] for label in sorted(classes)]


def write_case(
    folder: Path, name: str, source: Path, each: int, tune: bool, scored: int = TEST_IMAGES
) -> None:
    train, test = map(by_class, train_and_test(name, source))
    for number, (known, unknown) in enumerate(zip(train, test, strict=True)):
        spare = known[each:] if tune else unknown
        for split, samples in (
            ("train", known[:each]),
            ("test", spare[: scored // len(train)]),
        ):
            for row, sample in enumerate(samples):
                copy_as_plain(sample, folder / split / f"{number:03}/{row:05}", Reading())


def run(contender: str, data: Path, out: Path) -> dict[str, float]:
    ours = [*SATTN, "train", data, "--out", out, *OURS.get(contender, ())]
    words = ours if contender in OURS else [*PEERS, contender, data, out]
    started = time.perf_counter()
    done = subprocess.run([*map(str, words)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    accuracy = float(re.search(r"Mean per class: ([\d.]+)", done.stdout)[1])
    return {"accuracy": accuracy, "seconds": round(time.perf_counter() - started, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("work", type=Path)
    for name in SETS:
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--each", nargs="+", type=int, default=[10, 100], help="images a class")
    parser.add_argument("--contenders", nargs="+", default=["default", "probe", "dinov2"])
    parser.add_argument("--test-images", type=int, default=TEST_IMAGES)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--untimed", action="store_true", help="the machine has other work")
    parser.add_argument("--results", type=Path, default=Path(__file__).with_suffix(".json"))
    args = parser.parse_args()
    print_machine(hardware.pick_device())
    file, machine = args.results, {"hardware": hardware.describe(hardware.pick_device())}
    results = json.loads(file.read_text()) if file.exists() else {}
    for each in args.each:
        for name in (name for name in SETS if getattr(args, name)):
            case = f"{name}-{each}" + "-tune" * args.tune
            if not (data := args.work / case).exists():
                write_case(data, name, getattr(args, name), each, args.tune, args.test_images)
            for contender in args.contenders:
                if contender not in results.setdefault(case, {}):
                    result = run(contender, data, args.work / f"{case}-{contender}") | machine
                    results[case][contender] = result | ({"seconds": None} if args.untimed else {})
                    file.write_text(json.dumps(results, indent=1) + "\n")
                print(case, contender, results[case][contender], flush=True)


if __name__ == "__main__":
    main()
