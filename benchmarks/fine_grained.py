"""The fine-grained methods against their plain backbone, with one recipe.

The backbone also runs at larger inputs, which spend the methods' extra time in the simplest way.
Run it again to go on. The figures go to zoo/fine_grained/BACKBONE.json.
"""

import argparse
import json
import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
from timing import interleave

import timm_sattn
from timm_sattn import hardware
from timm_sattn.data.sources import open_dataset
from timm_sattn.resources import ZOO
from timm_sattn.storage.atomic import write_json
from timm_sattn.storage.run_folder import read_run
from timm_sattn.tasks import SingleLabel
from timm_sattn.training.processes import Processes
from timm_sattn.training.recipe_files import find_recipe, read_recipe
from timm_sattn.training.start import load_start
from timm_sattn.training.step import Stepper

METHODS = ["bilinear", "racnn", "barm", "multigrain"]
MEMORY = "peak-memory.json"


def contenders(args: argparse.Namespace) -> dict[str, dict]:
    """What each changes in the recipe."""
    _, height, width = read_recipe(find_recipe(args.recipe), {}).input_size
    plain, inside = {"model": args.backbone}, {"model_kwargs.backbone": args.backbone}
    methods = {method: {"model": f"{method}_streamlined_resnet50"} | inside for method in METHODS}
    sizes = [(round(height * factor), round(width * factor)) for factor in args.larger]
    larger = {f"plain-{h}x{w}": plain | {"input_size": [3, h, w]} for h, w in sizes}
    return {"plain": plain} | methods | larger


def time_steps(args: argparse.Namespace) -> dict[str, dict[str, float]]:
    """Images a second, side by side, for a training step and for a forward pass."""
    device, dataset = hardware.pick_device(), open_dataset(args.data)
    steppers, batches = {}, {}
    for name, settings in contenders(args).items():
        recipe = read_recipe(find_recipe(args.recipe), settings)
        model = load_start(recipe, dataset).model
        steppers[name] = Stepper(model.train(), recipe, SingleLabel(), Processes(device))
        images = torch.randn(recipe.batch_size, *recipe.input_size, device=device)
        batches[name] = images.contiguous(memory_format=steppers[name].layout)
    targets = torch.randint(len(dataset.classes), (recipe.batch_size,), device=device)

    @torch.no_grad()
    def predict(name: str) -> None:
        with steppers[name].autocast():
            steppers[name].model(batches[name])

    steps = {name: partial(steppers[name].step, batches[name], targets) for name in batches}
    seconds = {"training": interleave(steps, args.rounds)}
    for stepper in steppers.values():
        stepper.model.eval()
    seconds["predicting"] = interleave({n: partial(predict, n) for n in batches}, args.rounds)
    return {n: {work: len(targets) / s[n] for work, s in seconds.items()} for n in batches}


def train(args: argparse.Namespace, name: str, seed: int) -> None:
    """One run, and its peak memory in GiB: the GPU's, or else the process's."""
    hardware.keep_freed_memory()
    out, settings = args.runs / f"{name}-seed{seed}", contenders(args)[name]
    timm_sattn.train(args.data, out, recipe=args.recipe, seed=seed, settings=settings)
    on_cpu = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else on_cpu
    write_json(out / MEMORY, peak / 2**30)


def write_record(args: argparse.Namespace) -> None:
    rows = {}
    for name, speeds in time_steps(args).items():
        runs = [read_run(file.parent) for file in sorted(args.runs.glob(f"{name}-seed*/{MEMORY}"))]
        run = runs[0]
        rows[name] = speeds | {
            "size": run.recipe["input_size"][1:],
            "accuracy": [one.scores.mean_per_class for one in runs],
            "memory": json.loads((run.folder / MEMORY).read_bytes()),
            "parameters": run.parameters,
        }
    record = {"data": run.data.name, "n": run.scores.n, "recipe": args.recipe}
    record |= {"hardware": run.hardware, "rows": rows}
    write_json(ZOO / "fine_grained" / f"{args.backbone}.json", record)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--runs", type=Path, required=True)
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--recipe", default="aircraft-quick")
    parser.add_argument("--larger", nargs="+", type=float, default=[1.5, 1.75], help="times a side")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    return parser.parse_args()


def main() -> None:
    args, spawn = parse(), multiprocessing.get_context("spawn")
    hardware.keep_freed_memory()  # As the command does.
    # A process for each run, so that each has its own peak.
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for seed in range(42, 42 + args.seeds):
            for name in contenders(args):
                if not (args.runs / f"{name}-seed{seed}" / MEMORY).exists():
                    pool.submit(train, args, name, seed).result()
    write_record(args)


if __name__ == "__main__":
    main()
