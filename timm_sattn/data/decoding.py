"""Decodes many images, in worker processes or threads."""

import multiprocessing
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from timm_sattn import hardware
from timm_sattn.console import note
from timm_sattn.data.images import ImageError
from timm_sattn.data.samples import Sample
from timm_sattn.errors import SattnError, some

Decode = Callable[[Sample], np.ndarray]
_MOST_WORKERS = 16


@dataclass(frozen=True)
class Batch:
    #: The positions, in the list that was decoded, of the images that could be read.
    rows: list[int]
    #: (len(rows), H, W, 3) uint8.
    pixels: np.ndarray
    #: Why each of the others could not be read, by position.
    errors: dict[int, str]

    @property
    def images(self) -> torch.Tensor:
        """(N, 3, H, W) uint8, channels last in memory."""
        return torch.from_numpy(self.pixels).permute(0, 3, 1, 2)


def in_batches[Item](items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def parallel_map[Item, Result](
    function: Callable[[Item], Result], jobs: Sequence[Item], workers: int
) -> Iterator[Result]:
    """`map`, in order, a few jobs ahead. A DataLoader's workers end when their parent is killed."""
    workers = min(workers, len(jobs)) if len(jobs) > 1 else 0
    loader: DataLoader[Any] = DataLoader(
        jobs,  # type: ignore[arg-type]
        batch_size=None,
        collate_fn=function,  # type: ignore[arg-type]
        num_workers=workers,
        multiprocessing_context="fork" if workers and _forks() else None,
        generator=torch.Generator(),  # Leaves the global random state alone.
    )
    return iter(loader)


def worker_count(samples: Sequence[Sample]) -> int:
    """Forked workers start at once. Spawned ones import torch anew, which only long jobs repay."""
    files = sum(isinstance(sample.source, Path | bytes) for sample in samples)
    worthwhile = files >= 32 or len(samples) >= 2000 if _forks() else files >= 2000
    return min(hardware.cores(), _MOST_WORKERS) if worthwhile else 0


def _forks() -> bool:
    """Python's own choice on Linux, a fork server, would run the user's script a second time."""
    method = multiprocessing.get_start_method(allow_none=True)
    return method == "fork" or (sys.platform == "linux" and method != "spawn")


def decode_batches(
    samples: Sequence[Sample], decode: Decode, batches: Sequence[Sequence[int]]
) -> Iterator[Batch]:
    """Decode the given positions of `samples`, batch by batch, in bounded memory."""
    return parallel_map(partial(_decode, samples, decode), batches, worker_count(samples))


def decode_stream(
    samples: Iterable[Sample], decode: Decode, size: int
) -> Iterator[tuple[list[Sample], Batch]]:
    """Batches of any iterable, decoded a few images ahead.

    In threads, which Pillow lets run side by side, and which are safe inside a user's server.
    """
    source = iter(samples)
    first = list(islice(source, 2))
    if len(first) == 1:
        yield first, _decode(first, decode, [0])
        return
    workers = min(hardware.cores(), _MOST_WORKERS)
    source = chain(first, source)
    with ThreadPoolExecutor(workers) as pool:
        jobs = ((s, pool.submit(_attempt, decode, s)) for s in source)
        ahead = deque(islice(jobs, max(size, workers)))
        while ahead:
            ready = [ahead.popleft() for _ in range(min(size, len(ahead)))]
            ahead.extend(islice(jobs, len(ready)))
            yield [s for s, _ in ready], _batch(enumerate(job.result() for _, job in ready))


def _decode(samples: Sequence[Sample], decode: Decode, rows: Sequence[int]) -> Batch:
    return _batch((row, _attempt(decode, samples[row])) for row in rows)


def _attempt(decode: Decode, sample: Sample) -> np.ndarray | str:
    try:
        return decode(sample)
    except ImageError as error:
        return str(error)


def _batch(attempts: Iterable[tuple[int, np.ndarray | str]]) -> Batch:
    found = dict(attempts)
    images = {row: one for row, one in found.items() if not isinstance(one, str)}
    pixels = np.stack([*images.values()]) if images else np.empty((0, 1, 1, 3), np.uint8)
    return Batch(
        [*images], pixels, {row: one for row, one in found.items() if isinstance(one, str)}
    )


def report_unreadable(errors: Sequence[str], skip: bool | None = None) -> None:
    """Name every image that could not be read, and stop unless the user asked to skip them.

    `skip` is None for a command that has no such option.
    """
    if not errors:
        return
    count = f"{len(errors):,} unreadable image{'s' * (len(errors) > 1)}"
    if skip or len(errors) > 3:
        note("\n".join(errors))
    if not skip:
        remedy = "" if skip is None else " (--skip-bad leaves them out)"
        raise SattnError(f"{count}{remedy}: {some(errors, 3)}")
    note(f"Skipped {count}.")
