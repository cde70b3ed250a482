"""Reads a checkpoint of timm's `train.py`."""

import argparse
import csv
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from timm.models import clean_state_dict

from timm_sattn.errors import SattnError
from timm_sattn.models.low_rank import StateDict
from timm_sattn.training.recipe import Recipe


@dataclass(frozen=True)
class TimmCheckpoint:
    state: StateDict
    #: Whether `state` is the moving average, which is what `train.py` ranks checkpoints by.
    ema: bool
    args: dict[str, Any]
    #: Counted from 1, as in `history`, which is what the run's `summary.csv` holds.
    epoch: int
    history: list[dict[str, float]]

    @property
    def recipe(self) -> dict[str, Any]:
        """The arguments that shaped the weights."""
        keys = [*Recipe.model_fields, "bce_loss"]
        return {key: self.args[key] for key in keys if self.args.get(key) is not None}


def read_timm_checkpoint(file: Path) -> TimmCheckpoint:
    if not file.is_file():
        raise SattnError(
            f"{file} is not a file. Give train.py's model_best.pth.tar or last.pth.tar."
        )
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):
            saved = torch.load(file, map_location="cpu", weights_only=True)
        args, ema = vars(saved["args"]), saved.get("state_dict_ema") is not None
        args |= {"model": args["model"].strip(), "num_classes": int(args["num_classes"])}
        args["model_kwargs"] = dict(args.get("model_kwargs") or {})
        state = clean_state_dict(saved["state_dict_ema" if ema else "state_dict"])
        finite = all(value.isfinite().all() for value in state.values())
    except Exception as error:  # What torch raises depends on what the file really is.
        raise SattnError(
            f"{file} is not a checkpoint of timm's train.py, with weights, arguments and nothing "
            "else. Give its model_best.pth.tar or last.pth.tar."
        ) from error
    if not finite:
        raise SattnError(f"{file} holds NaN or infinite weights. Train again with a lower --lr.")
    history = _history(file.with_name("summary.csv"))
    return TimmCheckpoint(state, ema, args, saved.get("epoch", 0) + 1, history)


def _history(file: Path) -> list[dict[str, float]]:
    """A resumed run repeats the header and some epochs. The curves can do without the file."""
    rows = {}
    with suppress(OSError, ValueError, TypeError, KeyError, csv.Error):
        for row in csv.DictReader(file.read_text(encoding="utf-8").splitlines()):
            if row["epoch"] != "epoch":
                figures = {k.replace("eval_", "val_"): float(v) for k, v in row.items()}
                rows[figures["epoch"]] = figures | {"epoch": int(row["epoch"]) + 1}
    return [rows[epoch] for epoch in sorted(rows)]
