"""A run folder: what was asked, how each epoch went, and what came of it."""

import csv
import io
import json
import shlex
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePath
from typing import Any

import yaml

from timm_sattn.data.summary import DataSummary
from timm_sattn.errors import SattnError, some
from timm_sattn.storage import format_1
from timm_sattn.storage.atomic import scratch_of, write_bytes, write_json
from timm_sattn.tasks import TASKS, Scores, SingleLabel
from timm_sattn.versions import FORMAT, check_format

RECORD, RECIPE, HISTORY, MODEL = "run.json", "recipe.yaml", "metrics.csv", "model"
LAST, BEST = "last.safetensors", "best.safetensors"
RESULTS, FACTORS = "predictions.safetensors", "factors.safetensors"
REPORT, FOLDS = "report.html", "folds"


@dataclass(frozen=True)
class Run:
    """A run folder's `run.json`."""

    folder: Path
    #: The settings that the user gave. With `data` and `start`, they tell this run from another.
    request: dict[str, Any]
    data: DataSummary
    #: Every setting, as used.
    recipe: dict[str, Any]
    labels: list[str]
    parameters: int
    hardware: str
    versions: dict[str, str]
    #: One row an epoch: `epoch`, `seconds`, `lr`, `train_loss`, `val_loss`, `val_top1`.
    history: list[dict[str, float]] = field(default_factory=list)
    #: Of a probe: its `seconds`, and its `left_out` figure on the training images.
    probe: dict[str, float] | None = None
    #: Set once the final model is saved. A probe's is 0.
    kept_epoch: int | None = None
    #: On the test split, or else on the validation split, if there is either.
    scores: Scores | None = None
    #: With `sattn.folds`: the score of all folds' answers together, and of each fold's.
    cross_validated: Scores | None = None
    folds: list[Scores] = field(default_factory=list)
    #: Whether the model is saved and scored.
    finished: bool = False
    task: str = SingleLabel().kind
    #: Whether the model has gates or another of our methods.
    attention: bool = False
    #: Digests of the local weights that it started from, if they were noted.
    start: list[str] | None = None
    #: Whether timm's `train.py` trained it.
    converted: bool = False

    @property
    def model(self) -> Path:
        """What `convert` writes is a run folder and its model in one."""
        return self.folder if self.converted else self.folder / MODEL

    @property
    def title(self) -> str:
        """The model and its gate. A page gets shared, so this names a folder but not its path."""
        name, gate = self.recipe["model"], self.recipe["sattn"].get("gate")
        source, _, place = name.partition(":")
        name = "/".join(PurePath(place).parts[-2:]) if source == "local-dir" else name
        name = f"{name} + {gate}" if gate and self.attention else name
        name += " (train.py)" * self.converted
        return f"{name} probe" if self.recipe["sattn"].get("probe") else name

    @property
    def seconds(self) -> float:
        return sum(part.get("seconds", 0) for part in (self.probe, *self.history[-1:]) if part)

    @property
    def has_progress(self) -> bool:
        names = (LAST, BEST, MODEL)
        return self.kept_epoch is not None or any((self.folder / n).exists() for n in names)

    def save(self) -> None:
        record = {"format": FORMAT, **asdict(self)}
        del record["folder"]
        recipe = yaml.safe_dump(self.recipe, sort_keys=False, default_flow_style=None)
        if not (self.folder / RECORD).exists():  # First, so that the other files have an owner.
            write_json(self.folder / RECORD, record)
        write_bytes(self.folder / RECIPE, recipe.encode())
        if self.history:
            table = io.StringIO()
            writer = csv.DictWriter(table, self.history[0], lineterminator="\n")
            writer.writeheader()
            writer.writerows(self.history)
            write_bytes(self.folder / HISTORY, table.getvalue().encode())
        write_json(self.folder / RECORD, record)


def read_run(folder: Path) -> Run:
    try:
        record = json.loads((folder / RECORD).read_bytes())
        if check_format(record, folder) == format_1.RULES:
            record = format_1.upgrade_run(record)
        del record["format"]
        record["data"] = DataSummary(**record["data"])
        read = TASKS[record["task"]].read_scores
        record |= {
            key: read(record[key]) for key in ("scores", "cross_validated") if record.get(key)
        }
        record["folds"] = [*map(read, record.get("folds", ()))]
        return Run(folder, **record)
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise SattnError(
            f"{folder} is not a run folder of timm-sattn: it has no readable {RECORD}."
        ) from error


def runs_below(folder: Path) -> list[Run]:
    """The runs of a command with several models or seeds. A half-written record is none."""
    folders = {record.parent for record in folder.glob(f"*/{RECORD}")}
    return [read_run(run) for run in sorted(folders - {scratch_of(folder / RECORD)})]


def differences(run: Run, request: dict[str, Any]) -> list[str]:
    complete: Callable = format_1.in_effect if run.data.rules == format_1.RULES else dict
    old, new = flat_settings(complete(run.request)), flat_settings(complete(request))
    return sorted(key for key in old.keys() | new if old.get(key) != new.get(key))


def flat_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """With keys such as `sattn.freeze`."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= (
            {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {key: value}
        )
    return flat


def refuse(folder: Path, why: str) -> SattnError:
    return SattnError(f"{folder} holds {why}. Nothing was changed; choose another --out.")


def run_to_resume(folder: Path, request: dict[str, Any]) -> Run | None:
    """The folder's run if it has these settings, and None if there is nothing in it to lose."""
    if not (folder / RECORD).exists():
        names = (RECIPE, HISTORY, MODEL, LAST, BEST, RESULTS, FACTORS, FOLDS, "args.yaml")
        if taken := [name for name in names if (folder / name).exists()]:
            raise refuse(folder, f"files of something else ({some(taken)})")
        return None
    run = read_run(folder)
    if not run.has_progress:
        return None
    changed, more = differences(run, request), request.get("epochs", 0) - len(run.history)
    if changed == ["epochs"] and run.kept_epoch is not None and more > 0:
        raise SattnError(
            f"{folder} holds a run that finished after {len(run.history)} epochs. To go on from "
            f"it, train with --model {shlex.quote(str(folder))} --epochs {more} and another --out."
        )
    if changed:
        raise refuse(folder, f"another run, which differs in {some(changed)}")
    return run
