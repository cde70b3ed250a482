"""Rebuilds the zoo's tags, or the paper's grid. Run it again to go on where it stopped.

    python train_scripts/build_zoo.py --runs runs/zoo --path aircraft20=DIR
    python train_scripts/build_zoo.py --runs runs/zoo --recipe paper --seeds 7

A tag is trained by the command in its catalogue entry and packed, and its ungated twin is trained
by the same command. Each run leaves a record in zoo/records. What cannot be run, for want of data
or a backbone, is listed at the end. Afterwards, `write_results.py` rewrites docs/results.md.
"""

import argparse
import base64
import itertools
import shlex
import subprocess
import sys
import zlib
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

import timm_sattn
from timm_sattn import hardware
from timm_sattn.data.credits import credit_of
from timm_sattn.data.sources import open_dataset
from timm_sattn.models.catalogue import ENTRIES
from timm_sattn.models.registered import plain_twin
from timm_sattn.resources import ZOO
from timm_sattn.storage.atomic import write_json
from timm_sattn.storage.image_results import read_results
from timm_sattn.storage.run_folder import Run, read_run
from timm_sattn.training.recipe_files import find_recipe, parse_settings

MODELS = ["streamlined_resnet50", "cbam_resnet50", "eca_resnet50"]
MODELS += ["resnet18", "resnet34", "resnet50", "streamlined_resnet101", "streamlined_resnet152"]
DATA = ["cifar10", "cifar100", "aircraft"]
FIRST_SEED = 42


def write_record(run: Run, recipe: str, zoo: Path) -> None:
    """What the tables need of a run, with a bit for each test image for the paired tests."""
    predictions = read_results(run)
    right = np.packbits((predictions.guesses == predictions.targets).numpy())
    record = {key: value for key, value in asdict(run).items() if key not in ("folder", "labels")}
    record |= {"recipe_name": recipe, "right": base64.b64encode(right).decode()}
    model = run.recipe["model"].partition(".")[0]
    name = f"{run.data.name}-{recipe}-{model}-seed{run.recipe['seed']}"
    write_json(zoo / "records" / f"{name}.json", record)


def model_in(command: str) -> str:
    words = shlex.split(command)
    return words[words.index("--model") + 1]


def twin_of(command: str) -> str:
    model = model_in(command)
    return command.replace(f"--model {model}", f"--model {plain_twin(model)}")


def run_command(command: str, args: argparse.Namespace) -> None:
    """Train, record and, unless the model is a plain one, pack."""
    _, verb, name, *flags = shlex.split(command)
    model, data = model_in(command), dict(args.path).get(name, name)
    out = args.runs / f"{name}-{model.partition('.')[0]}"
    if "." in model:  # Tags with unlike commands have unlike twins.
        out = out.with_name(f"{out.name}-{zlib.crc32(command.encode()):08x}")
    words = [sys.executable, "-m", "timm_sattn", verb, data, *flags, "--out", out]
    if subprocess.run(words).returncode:
        raise timm_sattn.SattnError("Training failed.")
    run = read_run(out)
    if "rank" in run.recipe["model_kwargs"]:
        write_record(run, "zoo", args.zoo)
    if run.attention and not (packed := out / "packed.json").exists():
        entry = timm_sattn.zoo_pack(out, data, zoo=args.zoo, command=command, force=True)
        write_json(packed, asdict(entry))


def tag_jobs(args: argparse.Namespace) -> dict[str, Callable[[], None]]:
    """Teachers come before their students."""
    commands = args.command or [str(ENTRIES[tag].command) for tag in args.tags or ENTRIES]
    commands.sort(key=lambda command: "kd_model_name" in command)
    commands += [*map(twin_of, commands)]
    return {command: partial(run_command, command, args) for command in commands}


def build_cell(data: str, model: str, seed: int, args: argparse.Namespace) -> None:
    name = open_dataset(data).name
    low_rank = {"model_kwargs.rank": 32} if args.recipe == "full" else {}
    [run] = timm_sattn.train(
        data,
        args.runs / f"{name}-{args.recipe}-{model}-seed{seed}",
        model=model,
        recipe=find_recipe(f"{credit_of(name).family}-{args.recipe}"),
        seed=seed,
        settings=low_rank | parse_settings(args.set),
    )
    write_record(run, args.recipe, args.zoo)


def grid_jobs(args: argparse.Namespace) -> dict[str, Callable[[], None]]:
    seeds = range(FIRST_SEED, FIRST_SEED + (args.seeds or 1))
    return {
        f"{model} on {data}, seed {seed}": partial(build_cell, data, model, seed, args)
        for seed, data, model in itertools.product(seeds, args.data or DATA, args.models or MODELS)
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
        fromfile_prefix_chars="@",
    )
    parser.add_argument("--runs", type=Path, required=True, help="where the run folders go")
    parser.add_argument("--zoo", type=Path, default=ZOO)
    tags = parser.add_argument_group("the tags")
    tags.add_argument("--tags", nargs="+", choices=ENTRIES, metavar="NAME", help="default: all")
    whole = [name for name, entry in ENTRIES.items() if not entry.hub_id]
    tags.add_argument(
        "--glimpses", dest="tags", action="store_const", const=whole, help="RAM's and DRAM's"
    )
    tags.add_argument("--command", action="append", help="run this instead, as for a new tag")
    tags.add_argument(
        "--path", action="append", default=[], type=lambda s: s.split("=", 1), metavar="DATA=DIR"
    )
    grid = parser.add_argument_group("the grid, if any of these is given")
    grid.add_argument("--recipe", choices=["full", "quick", "paper"], help="default: full")
    grid.add_argument("--data", nargs="+", help="default: cifar10 cifar100 aircraft")
    grid.add_argument("--models", nargs="+", help="default: the paper's eight")
    grid.add_argument("--seeds", type=int)
    grid.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    is_grid = any((args.recipe, args.data, args.models, args.seeds, args.set))
    if is_grid and (args.tags or args.command or args.path):
        parser.error("Give the tags' options or the grid's, not both.")
    args.recipe = args.recipe or "full"
    hardware.keep_freed_memory()  # As the command does.
    not_run = []
    for title, job in (grid_jobs if is_grid else tag_jobs)(args).items():
        try:
            job()
        except timm_sattn.SattnError as error:
            not_run.append(f"Not run: {title}. {error}")
    if not_run:
        raise SystemExit("\n".join(not_run))


if __name__ == "__main__":
    main()
