"""Wall time from the command to a validation accuracy: our trainer, timm's train.py and fastai.

All get the same prepared folders, model, recipe and allocator, and train every stage. The others
also get channels-last, 16-bit autocast where it pays, and workers. The accuracy is, seed by seed,
the highest that both our trainer and the rival reach.
"""

import argparse
import csv
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from timing import ALLOCATOR, RIVAL, SATTN, print_machine

import timm_sattn
from timm_sattn import hardware
from timm_sattn.training.recipe_files import find_recipe

#: Each epoch's seconds since the command began, and its top-1.
Curve = list[tuple[float, float]]


def follow(command: list[object], table: Path, column: str, epochs: int) -> Curve:
    curve: Curve = []
    with table.parent.with_suffix(".log").open("w+") as log:
        started, env = time.perf_counter(), os.environ | ALLOCATOR
        child = subprocess.Popen([*map(str, command)], stdout=log, stderr=log, env=env)
        while len(curve) < epochs:
            ended = child.poll() is not None
            rows = csv.DictReader(table.read_text().splitlines()) if table.exists() else []
            figures = [float(row[column]) for row in rows if row[column] not in (None, column)]
            curve += [(time.perf_counter() - started, top1) for top1 in figures[len(curve) :]]
            if ended and len(curve) < epochs:
                log.seek(0)
                sys.exit(log.read())
            time.sleep(0.1)
        child.terminate()
        child.wait()
    cells = ", ".join(f"{top1:.1f}% at {seconds:.0f} s" for seconds, top1 in curve)
    print(f"  {table.parent.name}: {cells}", flush=True)
    return curve


def speed_up(ours: Curve, theirs: Curve) -> float:
    target = min(max(top1 for _, top1 in curve) for curve in (ours, theirs))
    mine, other = (min(s for s, top1 in curve if top1 >= target) for curve in (ours, theirs))
    return other / mine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--timm", type=Path, required=True, help="a checkout of timm")
    parser.add_argument("--recipe", required=True, help="such as cifar10-quick")
    parser.add_argument("--model", default="streamlined_resnet50")
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    device, recipe = hardware.pick_device(), find_recipe(args.recipe)
    print_machine(device)
    ratios: dict[str, list[float]] = {"train.py": [], "fastai": []}
    with tempfile.TemporaryDirectory() as scratch:
        prepared = timm_sattn.prepare(args.data, Path(scratch, "data"))
        ours = [*SATTN, "train", prepared.folder, "--recipe", recipe]
        ours += ["--set", "sattn.freeze=0", "--set", "sattn.head=fitted"]
        timms = [*RIVAL, args.timm / "train.py", "-c", recipe, *prepared.flags]
        timms += ["--device", device.type, "--opt-kwargs", "fused=True", "--checkpoint-hist", 1]
        timms += ["--workers", max(1, hardware.cores() - 1), "--output", scratch]
        timms += ["--pin-mem"] if device.type == "cuda" else []
        if (dtype := hardware.training_dtype(device)) != torch.float32:
            timms += ["--amp", "--amp-dtype", str(dtype).removeprefix("torch.")]
        fastai = [*RIVAL, Path(__file__).with_name("fastai_fit.py"), recipe]
        for seed in range(args.seeds):
            flags = ["--model", args.model, "--epochs", args.epochs, "--seed", seed]
            a, b, c = (Path(scratch, f"{name}-seed{seed}") for name in ("ours", "timm", "fastai"))
            runs = [
                ([*ours, *flags, "--out", a], a / "metrics.csv", "val_top1"),
                ([*timms, *flags, "--experiment", b.name], b / "summary.csv", "eval_top1"),
                ([*fastai, prepared.folder, c, *flags[1::2]], c / "history.csv", "top1"),
            ]
            mine, *others = (follow(*run, args.epochs) for run in runs)
            for found, curve in zip(ratios.values(), others, strict=True):
                found.append(round(speed_up(mine, curve), 2))
    for name, found in ratios.items():
        print(f"Against {name}: {statistics.median(found)}x, the median of {found}")


if __name__ == "__main__":
    main()
