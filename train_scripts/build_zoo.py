"""Rebuilds the zoo and the paper's grid. Run it again to go on where it stopped.

    python train_scripts/build_zoo.py --runs runs/zoo --seeds 5
    python train_scripts/build_zoo.py --runs runs/zoo --seeds 7 --recipe paper
    python train_scripts/build_zoo.py --runs runs/zoo --glimpses

Each run leaves a record in zoo/records. With the `full` recipe, runs are low-rank, and the first
seed of each attention ResNet-50 is packed. A cell whose data or backbone is out of reach is
reported as not run. Afterwards, `write_results.py` brings docs/results.md up to date.
"""

import argparse
import base64
import itertools
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

import timm_sattn
from timm_sattn import hardware
from timm_sattn.data.credits import credit_of
from timm_sattn.data.sources import open_dataset
from timm_sattn.resources import ZOO
from timm_sattn.storage.atomic import write_json
from timm_sattn.storage.image_results import read_results
from timm_sattn.storage.run_folder import Run
from timm_sattn.training.recipe_files import find_recipe, parse_settings, read_recipe

SHIPPED = ["streamlined_resnet50", "cbam_resnet50", "eca_resnet50"]
MODELS = [*SHIPPED, "resnet18", "resnet34", "resnet50"]
MODELS += ["streamlined_resnet101", "streamlined_resnet152"]
FIRST_SEED = 42
#: The glimpse models' tags are named for these sets. They train with no flags.
GLIMPSES = {"mnist": "ram", "mnist-cluttered": "ram", "mnist-strings": "dram"}


def write_record(run: Run, recipe: str, zoo: Path) -> None:
    """What the tables need of a run, with a bit for each test image for the paired tests."""
    predictions = read_results(run)
    right = np.packbits((predictions.guesses == predictions.targets).numpy())
    record = {key: value for key, value in asdict(run).items() if key not in ("folder", "labels")}
    record |= {"recipe_name": recipe, "right": base64.b64encode(right).decode()}
    write_json(zoo / "records" / f"{run.folder.name}.json", record)


def build_cell(data: str, model: str, seed: int, args: argparse.Namespace) -> None:
    name = open_dataset(data).name
    recipe = find_recipe(f"{credit_of(name).family}-{args.recipe}")
    # If the recipe names its backbone's weights, every model starts from the same kind.
    _, dot, tag = read_recipe(recipe, {}).model.partition(".")
    low_rank = {"model_kwargs.rank": 32} if args.recipe == "full" else {}
    [run] = timm_sattn.train(
        data,
        args.runs / f"{name}-{args.recipe}-{model}-seed{seed}",
        model=model if "." in model else model + dot + tag,
        recipe=recipe,
        seed=seed,
        settings=low_rank | parse_settings(args.set),
    )
    write_record(run, args.recipe, args.zoo)
    packed = run.folder / "packed.json"
    if low_rank and model in SHIPPED and seed == FIRST_SEED and not packed.exists():
        entry = timm_sattn.zoo_pack(run.folder, data, zoo=args.zoo, force=True)
        packed.write_text(json.dumps(asdict(entry)))


def build_glimpses(args: argparse.Namespace) -> None:
    for data in [name for name in args.data if name in GLIMPSES] or GLIMPSES:
        folder = args.runs / f"{data}-{GLIMPSES[data]}"
        timm_sattn.train(data, folder, model=GLIMPSES[data], settings=parse_settings(args.set))
        timm_sattn.zoo_pack(folder, data, zoo=args.zoo, force=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--runs", type=Path, required=True, help="where the run folders go")
    parser.add_argument("--data", nargs="+", default=["cifar10", "cifar100", "aircraft"])
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--recipe", choices=["full", "quick", "paper"], default="full")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--zoo", type=Path, default=ZOO)
    parser.add_argument("--glimpses", action="store_true", help="build RAM's and DRAM's tags")
    args = parser.parse_args()
    hardware.keep_freed_memory()  # As the command does.
    if args.glimpses:
        build_glimpses(args)
        return
    not_run = []
    seeds = range(FIRST_SEED, FIRST_SEED + args.seeds)
    for seed, data, model in itertools.product(seeds, args.data, args.models):
        try:
            build_cell(data, model, seed, args)
        except timm_sattn.SattnError as error:
            not_run.append(f"Not run: {model} on {data}, seed {seed}. {error}")
    if not_run:
        raise SystemExit("\n".join(not_run))


if __name__ == "__main__":
    main()
