"""The last and the best checkpoint of a run, as safetensors."""

import json
import math
import time
import zlib
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from timm_sattn.errors import SattnError
from timm_sattn.storage import format_1
from timm_sattn.storage.atomic import write_tensors
from timm_sattn.storage.run_folder import BEST, LAST, Run
from timm_sattn.training.optimisers import flatten, unflatten
from timm_sattn.training.processes import Processes
from timm_sattn.training.step import Stepper

#: A save waits until training has taken this many times as long as the last save did.
PATIENCE = 20
#: Within an epoch, it also waits this many seconds.
INTERVAL = 120


@dataclass
class Position:
    """How far a run has come. With the weights and the optimiser, it is all that resuming needs."""

    processes: int
    step: int = 0
    seconds: float = 0.0
    #: The sum over the steps of the epoch under way.
    loss_sum: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)


@dataclass(frozen=True)
class Best:
    epoch: int = 0
    #: Higher is better.
    merit: float = -math.inf
    state: dict[str, Tensor] = field(default_factory=dict)


class Checkpoints:
    def __init__(self, run: Run, stepper: Stepper, processes: Processes) -> None:
        self.folder, self.stepper, self.processes = run.folder, stepper, processes
        # Part of each checksum, so that another run's checkpoint fails it too.
        self._old = run.data.rules == format_1.RULES
        self._owner = json.dumps([run.request, run.data.content], sort_keys=True)
        self.best = Best()
        self._best_on_disk = 0
        self._saved_at, self._cost = time.monotonic(), 0.0

    def offer(self, epoch: int, merit: float) -> None:
        """Keep the model's weights if they are the best so far. A tie goes to the later epoch."""
        if (merit, epoch) > (self.best.merit, self.best.epoch):
            state = {key: value.clone() for key, value in self.stepper.kept.state_dict().items()}
            self.best = Best(epoch, merit, state)

    def due(self, between_epochs: bool) -> bool:
        wait = max(PATIENCE * self._cost, 0 if between_epochs else INTERVAL)
        return self.processes.on_writer(lambda: time.monotonic() - self._saved_at >= wait)

    def save(self, position: Position) -> None:
        self.processes.on_writer(lambda: self._write(position))

    def _parts(self) -> dict[str, Any]:
        parts = {
            name: getattr(self.stepper, name) for name in ("model", "optimizer", "scaler", "ema")
        }
        return {name: part for name, part in parts.items() if part is not None}

    def _write(self, position: Position) -> None:
        started, best = time.monotonic(), self.best
        # The best goes first and carries its own score, so that a kill in between does no harm.
        if best.epoch != self._best_on_disk:
            self._write_file(BEST, best.state, [best.epoch, best.merit])
            self._best_on_disk = best.epoch
        tensors: dict[str, Tensor] = {}
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        self._write_file(LAST, tensors, asdict(position) | {"parts": flatten(parts, "", tensors)})
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - started

    def restore(self) -> Position:
        """Load what the folder holds. Only the writer reads it, so machines need no shared disk."""
        best, last = self.processes.on_writer(lambda: [*map(self._read_file, (BEST, LAST))])
        if best:
            epoch, merit = json.loads(best[1])
            self.best, self._best_on_disk = Best(epoch, merit, best[0]), epoch
        if not last:
            return Position(self.processes.count)
        tensors, facts = last[0], json.loads(last[1])
        flat = facts.pop("parts", None)
        position = Position(**facts)
        if position.processes != self.processes.count:
            raise SattnError(
                f"{self.folder} was trained by {position.processes} processes, and now there are "
                f"{self.processes.count}. Resume it with as many, or choose another --out."
            )
        optimizer = self.stepper.optimizer
        states = (
            unflatten(flat, tensors)
            if flat
            else format_1.checkpoint_parts(tensors, optimizer.state_dict())
        )
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        # A fused optimiser takes its state to be laid out as the parameter is.
        for index, state in states["optimizer"]["state"].items():
            for name, value in state.items() if isinstance(index, int) else ():
                if isinstance(value, Tensor) and value.shape == parameters[index].shape:
                    state[name] = torch.empty_like(parameters[index]).copy_(value)
        for name, state in states.items():
            self._parts()[name].load_state_dict(state)
        return position

    def _checksum(self, tensors: dict[str, Tensor], facts: str) -> str:
        total = zlib.crc32((self._owner + facts).encode())
        for key, value in sorted(tensors.items()):
            total = zlib.crc32(f"{key}{value.dtype}{value.shape}".encode(), total)
            total = zlib.crc32(value.reshape(-1).view(torch.uint8).numpy().data, total)
        return str(total)

    def _write_file(self, name: str, tensors: dict[str, Tensor], facts: object) -> None:
        plain = {key: value.detach().contiguous().cpu() for key, value in tensors.items()}
        text = json.dumps(facts)
        write_tensors(self.folder / name, plain, sattn=text, crc32=self._checksum(plain, text))

    def _read_file(self, name: str) -> tuple[dict[str, Tensor], str] | None:
        path = self.folder / name
        if not path.exists():
            return None
        with suppress(SafetensorError, KeyError), safe_open(path, "pt") as file:
            keys, notes = file.keys(), file.metadata() or {}
            tensors, facts = {key: file.get_tensor(key).clone() for key in keys}, notes["sattn"]
            unchecked = self._old and notes.keys() == format_1.CHECKPOINT_KEYS
            if unchecked or notes["crc32"] == self._checksum(tensors, facts):
                return tensors, facts
        raise SattnError(
            f"{path} is damaged, or is not this run's. Copy it again, or choose another --out."
        )
