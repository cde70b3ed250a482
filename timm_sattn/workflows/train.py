"""`train`: one command's runs, each in a folder that is its own."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from timm.models import safe_model_name

import timm_sattn
from timm_sattn import hardware
from timm_sattn.console import note
from timm_sattn.data.credits import credit_of
from timm_sattn.data.sources import open_dataset
from timm_sattn.errors import SattnError, some
from timm_sattn.storage.model_config import describe_data
from timm_sattn.storage.model_folder import timm_name
from timm_sattn.storage.run_folder import (
    RECORD,
    REPORT,
    Run,
    differences,
    refuse,
    run_to_resume,
    runs_below,
)
from timm_sattn.training.processes import Processes, join
from timm_sattn.training.recipe import Recipe
from timm_sattn.training.recipe_files import find_recipe, read_recipe
from timm_sattn.workflows.single_run import Job, finish_run

# The decoding workers of a killed run hold its lock for a few seconds more.
_LOCK_SECONDS = 12


def train(
    data: str | Path,
    out: str | Path,
    *,
    model: str | Path | Sequence[str | Path] = (),
    recipe: str | Path | None = None,
    epochs: int | None = None,
    img_size: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    seed: int | None = None,
    seeds: int = 1,
    settings: Mapping[str, Any] | None = None,
    level: str | None = None,
    skip_bad: bool = False,
    device: str | None = None,
) -> list[Run]:
    """Fine-tune each model with each seed, and return the runs. The same call again resumes.

    `settings` are recipe keys, such as `{"mixup": 0.2, "sattn.patience": 3}`. A single run goes
    into `out`, and several into a folder each below it, with `report.html` beside them.
    """
    out = Path(out).expanduser()
    flags = {"epochs": epochs, "img_size": img_size, "batch_size": batch_size, "lr": lr}
    changes = {key: value for key, value in (flags | {"seed": seed}).items() if value is not None}
    dataset = open_dataset(data, level)
    family = credit_of(dataset.name).family if dataset.known else None
    base = read_recipe(
        find_recipe(recipe, family) if recipe else None, {**(settings or {}), **changes}
    )
    recipes = _recipes(out, base, [model] if isinstance(model, str | Path) else model, seeds)
    described = describe_data(dataset)
    dataset = dataset.for_training(base.sattn.train_on_val)
    note(dataset.summary())
    with join(hardware.pick_device(device)) as processes, _locked(out, processes):
        earlier = processes.on_writer(lambda: _earlier_runs(out, recipes, described))
        runs = [
            finish_run(
                Job(folder, recipe, dataset, described, skip_bad, processes), earlier[folder]
            )
            for folder, recipe in recipes.items()
        ]
        if len(runs) > 1 and runs[0].scores and processes.writes:
            timm_sattn.compare([run.folder for run in runs], out / REPORT)
    return runs


def _recipes(
    out: Path, base: Recipe, models: Sequence[str | Path], seeds: int
) -> dict[Path, Recipe]:
    """Each run's folder and recipe. Every model has its first seed before any has its second."""
    if seeds < 1:
        raise SattnError(f"--seeds is how often to train each model: 1 or more, not {seeds}.")
    names = list(dict.fromkeys(timm_name(model) for model in models or [base.model]))
    recipes = [
        base.model_copy(update={"model": name, "seed": base.seed + offset})
        for offset in range(seeds)
        for name in names
    ]
    if len(recipes) == 1:
        return {out: recipes[0]}
    folders = {out / f"{safe_model_name(r.model).strip('_')}-seed{r.seed}": r for r in recipes}
    if len(folders) < len(recipes):
        raise SattnError(f"The names of {some(names)} differ only in punctuation. Rename one.")
    return folders


def _earlier_runs(
    out: Path, recipes: Mapping[Path, Recipe], data: dict[str, Any]
) -> dict[Path, Run | None]:
    """Refuse a folder that holds anything else, before the first run begins."""
    several = out not in recipes
    if several and (out / RECORD).exists():
        raise refuse(out, "a single run")
    request = next(iter(recipes.values())).given()
    for run in runs_below(out):
        if not several:
            raise refuse(out, "several runs")
        changed = set(differences(run, request, data)) - {"model", "seed"}
        if changed and run.has_progress:
            raise refuse(out, f"another run, which differs in {some(sorted(changed))}")
    return {folder: run_to_resume(folder, r.given(), data) for folder, r in recipes.items()}


@contextmanager
def _locked(out: Path, processes: Processes) -> Iterator[None]:
    def lock() -> None:
        out.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(FileLock(out / ".lock", timeout=_LOCK_SECONDS))
        except Timeout:
            raise refuse(out, "a run that is still training") from None

    with ExitStack() as stack:
        processes.on_writer(lock)
        yield
