"""`train`: one command's runs, each in a folder that is its own."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Unpack

from filelock import FileLock, Timeout

from timm_sattn import hardware
from timm_sattn.data.credits import credit_of
from timm_sattn.data.options import Data, DataOptions
from timm_sattn.data.scan import Scan
from timm_sattn.data.sources import open_dataset
from timm_sattn.data.summary import DataSummary
from timm_sattn.errors import SattnError, some
from timm_sattn.outputs import PAGE_MARK, require_replaceable
from timm_sattn.reporting.comparison import Comparison
from timm_sattn.storage import format_1
from timm_sattn.storage.lineage import starting_weights
from timm_sattn.storage.model_folder import CONFIG, WEIGHTS
from timm_sattn.storage.run_folder import (
    RECORD,
    REPORT,
    Run,
    differences,
    read_run,
    refuse,
    run_to_resume,
    runs_below,
)
from timm_sattn.training.images import ImagePool
from timm_sattn.training.logs import require_logs
from timm_sattn.training.processes import Processes, join
from timm_sattn.training.recipe import Recipe
from timm_sattn.training.recipe_files import find_recipe, read_recipe
from timm_sattn.training.strategy import with_default_model
from timm_sattn.training.study import as_meant, plan_study
from timm_sattn.versions import FORMAT
from timm_sattn.workflows.compare import compare
from timm_sattn.workflows.learning import Job
from timm_sattn.workflows.single_run import finish_run

# The decoding workers of a killed run hold its lock for a few seconds more.
_LOCK_SECONDS = 12


class Runs(list[Run]):
    """A command's runs. Several come with their comparison."""

    comparison: Comparison | None = None


def train(
    data: Data,
    out: str | Path,
    *,
    model: str | Path | Sequence[str | Path] = (),
    gate: str | Sequence[str] = (),
    recipe: str | Path | None = None,
    epochs: int | None = None,
    img_size: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    seed: int | None = None,
    seeds: int = 1,
    minutes: float | None = None,
    folds: int | None = None,
    log: str | Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    skip_bad: bool = False,
    device: str | None = None,
    **options: Unpack[DataOptions],
) -> Runs:
    """Fine-tune each model with each gate and seed. The same call again resumes.

    `settings` are recipe keys, such as `{"mixup": 0.2, "sattn.patience": 3}`. A single run goes
    into `out`, and several into a folder each below it, with `report.html` beside them.
    """
    out, settings = Path(out).expanduser(), settings or {}
    flags = {"epochs": epochs, "img_size": img_size, "batch_size": batch_size, "lr": lr}
    flags |= {"seed": seed, "sattn.minutes": minutes, "sattn.folds": folds}
    changes = {key: value for key, value in flags.items() if value is not None}
    if twice := settings.keys() & {
        *changes,
        *["model"] * bool(model),
        *["sattn.gate"] * bool(gate),
    }:
        raise SattnError(f"'{min(twice)}' is given twice, by its flag and by --set. Give it once.")
    require_logs(log := [log] if isinstance(log, str) else log)
    dataset = open_dataset(data, **options)
    family = credit_of(dataset.name).family if dataset.known else None
    base = read_recipe(find_recipe(recipe, family) if recipe else None, {**settings, **changes})
    models = [model] if isinstance(model, str | Path) else model
    # A run that has begun keeps the default model of its day.
    compares = gate or (seeds > 1 and dataset.task.FLAT)
    if not models and (base.sattn.probe or not (compares or _began_without_probe(out))):
        base = with_default_model(base, dataset.task)
    requests = plan_study(out, base, models, [gate] if isinstance(gate, str) else gate, seeds)
    dataset.require_trainable()
    with join(hardware.pick_device(device)) as processes, _locked(out, processes):
        earlier = processes.on_writer(lambda: _earlier_runs(out, requests))
        scan, rules = Scan(dataset, skip_bad), FORMAT
        # Runs that are added to an older study are split, read and cropped as its others were.
        if old := [run.data for run in earlier.values() if run.data.rules == format_1.RULES]:
            if not (listed := format_1.as_listed(dataset, old[0])):
                raise refuse(out, "another run, which differs in data")
            scan, rules = Scan(listed, skip_bad, format_1.READING), format_1.RULES
        if earlier:
            summary = DataSummary.of(scan.dataset, scan.whole())
            processes.on_writer(lambda: _require_unchanged(earlier, requests, summary))
        pool, runs = ImagePool(scan, processes.device), Runs()
        for folder, request in requests.items():
            meant = request if folder in earlier else as_meant(request, base)
            meant = Recipe(**format_1.in_effect(meant.given())) if old else meant
            job = Job(folder, request, meant, pool, rules, processes, log)
            runs.append(finish_run(job, earlier.get(folder)))
        if len(runs) > 1 and all(run.scores for run in runs) and processes.writes:
            runs.comparison = compare([run.folder for run in runs], out / REPORT)
    return runs


def _began_without_probe(out: Path) -> bool:
    run = read_run(out) if (out / RECORD).exists() else None
    return bool(run and run.has_progress and run.data.rules == format_1.RULES)


def _earlier_runs(out: Path, requests: Mapping[Path, Recipe]) -> dict[Path, Run]:
    """The runs in `out` that have begun. A folder that holds anything else is refused."""
    several = out not in requests
    if several:
        require_replaceable(out / REPORT, PAGE_MARK)
    if several and (out / RECORD).exists():
        raise refuse(out, "a single run")
    first, runs = next(iter(requests.values())).given(), {}
    for run in runs_below(out):
        if not several:
            raise refuse(out, "several runs")
        if run.has_progress:
            if changed := set(differences(run, first)) - {"model", "seed", "sattn.gate"}:
                raise refuse(out, f"another run, which differs in {some(sorted(changed))}")
            runs[run.folder] = run
    own = {folder: run_to_resume(folder, request.given()) for folder, request in requests.items()}
    return runs | {folder: run for folder, run in own.items() if run}


def _require_unchanged(
    earlier: Mapping[Path, Run], requests: Mapping[Path, Recipe], data: DataSummary
) -> None:
    for folder, run in earlier.items():
        if not run.data.same_as(data):
            raise refuse(folder, "another run, which differs in data: an image, label or group")
        if folder not in requests:
            continue
        if run.start is not None and run.start != starting_weights(run.recipe):
            raise refuse(folder, "another run: the weights that it started from have changed")
        whole = all((run.model / name).is_file() for name in (WEIGHTS, CONFIG))
        if run.kept_epoch is not None and not whole:
            raise refuse(folder, "a finished run whose model has been deleted")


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
