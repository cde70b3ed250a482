"""The processes of a run: one, or those that `torchrun` started."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributed as dist

from timm_sattn.errors import SattnError


@dataclass(frozen=True)
class Processes:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def writes(self) -> bool:
        return self.rank == 0

    def on_writer[Result](self, action: Callable[[], Result]) -> Result:
        """Run `action` in the first process only. All get its result, or its error."""
        if self.count == 1:
            return action()
        outcome: list[Any] = [None]
        if self.writes:
            try:
                outcome[0] = action()
            except SattnError as error:
                outcome[0] = error
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], SattnError):
            raise outcome[0]
        return outcome[0]

    def total(self, values: Tensor) -> Tensor:
        """The sum over all processes."""
        if self.count > 1:
            values = values.clone()
            dist.all_reduce(values)
        return values

    def gather[Result](self, items: list[Result]) -> list[Result]:
        """All processes' items, by rank."""
        parts = [items] * self.count
        if self.count > 1:
            dist.all_gather_object(parts, items)
        return [item for part in parts for item in part]

    def share_buffers(self, model: nn.Module) -> None:
        """Give every process the writer's BatchNorm statistics, which are the ones saved."""
        if self.count > 1:
            for buffer in model.buffers():
                dist.broadcast(buffer, 0)


@contextmanager
def join(device: torch.device) -> Iterator[Processes]:
    if device.type != "cpu" and device.index is not None:
        torch.accelerator.set_device_index(device)
    ours = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized()
    if ours:
        # The others wait while the writer scores the test split.
        backend = dist.get_default_backend_for_device(device)
        dist.init_process_group(backend, timeout=timedelta(hours=3))
    try:
        many = dist.is_available() and dist.is_initialized()
        yield (
            Processes(device, dist.get_rank(), dist.get_world_size()) if many else Processes(device)
        )
    finally:
        if ours:
            dist.destroy_process_group()
