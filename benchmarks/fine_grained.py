"""The fine-grained methods against their plain backbone, with one recipe.

The backbone also runs at larger inputs, which spend the methods' extra time in the simplest way.
Run it again to go on. The figures go to zoo/fine_grained.json.
"""

import argparse
import json
import os
import subprocess
from pathlib import Path

from timing import SATTN

from timm_sattn.data.sources import open_dataset
from timm_sattn.resources import ZOO
from timm_sattn.storage.atomic import write_json
from timm_sattn.storage.run_folder import read_run
from timm_sattn.training.recipe_files import find_recipe, read_recipe

METHODS = ["bilinear", "racnn", "barm", "multigrain"]


def train(words: list[str], out: Path) -> float:
    """Train unless it is done. Returns the process's peak memory in GiB."""
    memory = out / "peak-memory.json"
    if not memory.exists():
        _, status, usage = os.wait4(subprocess.Popen([*words, "--out", out]).pid, 0)
        assert status == 0
        write_json(memory, usage.ru_maxrss / 2**20)
    return json.loads(memory.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--runs", type=Path, required=True)
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--recipe", default="aircraft-quick")
    parser.add_argument("--larger", nargs="+", type=float, default=[1.5, 2], help="times the side")
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    _, height, width = read_recipe(find_recipe(args.recipe), {}).input_size
    contenders = {args.backbone: ["--model", args.backbone]}
    for method in METHODS:
        contenders[method] = ["--model", f"{method}_streamlined_resnet50"]
        contenders[method] += ["--set", f"model_kwargs.backbone={args.backbone}"]
    for factor in args.larger:
        size = f"input_size=[3, {round(height * factor)}, {round(width * factor)}]"
        contenders[f"{args.backbone}, input × {factor:g}"] = [
            "--model",
            args.backbone,
            "--set",
            size,
        ]
    images = len(open_dataset(args.data).train)
    rows = {name: [] for name in contenders}
    for seed in range(42, 42 + args.seeds):
        for number, (name, flags) in enumerate(contenders.items()):
            out = args.runs / f"{number}-seed{seed}"
            words = [*SATTN, "train", args.data, "--recipe", args.recipe, "--seed", str(seed)]
            memory, run = train([*words, *flags], out), read_run(out)
            rows[name].append(
                {
                    "accuracy": run.scores.mean_per_class,
                    "images_a_second": images * len(run.history) / run.history[-1]["seconds"],
                    "memory": memory,
                    "parameters": run.parameters,
                }
            )
        record = {"data": run.data["name"], "recipe": args.recipe, "hardware": run.hardware}
        write_json(ZOO / "fine_grained.json", record | {"n": run.scores.n, "rows": rows})


if __name__ == "__main__":
    main()
