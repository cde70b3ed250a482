"""Wall time from the command to a set validation accuracy: our trainer against timm's train.py.

Both get the same prepared folders, model, recipe and learning rate. train.py also gets its best
flags: channels-last, 16-bit autocast where it pays, a fused optimiser, and workers.
"""

import argparse
import contextlib
import csv
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from timing import SATTN, print_machine

import timm_sattn
from timm_sattn import hardware
from timm_sattn.training.recipe_files import find_recipe


def race(command: list[str], table: Path, column: str, target: float, limit: float) -> float:
    """Seconds until the table of epochs shows the target; infinite if not within `limit`."""
    with table.parent.with_suffix(".log").open("w+") as log:
        started, best = time.perf_counter(), 0.0
        child = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        running = True
        while running and best < target and time.perf_counter() - started < limit:
            time.sleep(0.1)
            running = child.poll() is None
            rows = csv.DictReader(table.read_text().splitlines()) if table.exists() else []
            best = max(
                (float(row[column] or 0) for row in rows if row[column] != column), default=0
            )
        seconds = time.perf_counter() - started
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        if child.wait() > 0:
            log.seek(0)
            sys.exit(log.read())
    print(f"  {table.parent.name}: {best:.2f}% after {seconds:.1f} s", flush=True)
    return seconds if best >= target else math.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--timm", type=Path, required=True, help="a checkout of timm")
    parser.add_argument("--recipe", required=True, help="such as cifar10-quick")
    parser.add_argument("--target", type=float, required=True, help="validation top-1, in percent")
    parser.add_argument("--epochs", required=True)
    parser.add_argument("--lr", nargs="+", default=["0.002"], help="both try each")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--compile", action="store_true", help="also try train.py compiled")
    parser.add_argument("--unfrozen", action="store_true", help="also try ours with sattn.freeze=0")
    args = parser.parse_args()
    device = hardware.pick_device()
    print_machine(device)
    with tempfile.TemporaryDirectory() as scratch:
        prepared = timm_sattn.prepare(args.data, Path(scratch, "data"))
        ours = [*SATTN, "train", str(prepared.folder), "--recipe", args.recipe]
        theirs = [sys.executable, str(args.timm / "train.py"), "-c", str(find_recipe(args.recipe))]
        theirs += [*prepared.flags, "--device", device.type, "--opt-kwargs", "fused=True"]
        theirs += ["--checkpoint-hist", "1", "--workers", str(max(1, hardware.cores() - 2))]
        theirs += ["--pin-mem"] if device.type == "cuda" else []
        if (dtype := hardware.training_dtype(device)) != torch.float32:
            theirs += ["--amp", "--amp-dtype", str(dtype).removeprefix("torch.")]
        contenders = {"ours": ours, "timm": theirs}
        contenders |= {"timm-compiled": [*theirs, "--torchcompile"]} if args.compile else {}
        contenders |= {"ours-unfrozen": [*ours, "--set", "sattn.freeze=0"]} if args.unfrozen else {}
        for seed in range(args.seeds):
            best = dict.fromkeys(contenders, math.inf)
            for lr, (name, command) in ((lr, c) for lr in args.lr for c in contenders.items()):
                out = Path(scratch, f"{name}-lr{lr.replace('.', '_')}-seed{seed}")
                words = [*command, "--epochs", args.epochs, "--lr", lr, "--seed", str(seed)]
                if name.startswith("ours"):
                    words += ["--out", str(out)]
                    seconds = race(words, out / "metrics.csv", "val_top1", args.target, math.inf)
                else:  # It is stopped once it is slower than train.py's best.
                    words += ["--output", scratch, "--experiment", out.name]
                    seconds = race(
                        words, out / "summary.csv", "eval_top1", args.target, best["timm"]
                    )
                best[name] = min(best[name], seconds)
            baseline = min(seconds for name, seconds in best.items() if name.startswith("timm"))
            cells = (
                f"{name} {s:.1f} s ({baseline / s:.2f}x)" if s < math.inf else f"{name} not reached"
                for name, s in best.items()
            )
            print(f"To {args.target}%, seed {seed}: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
