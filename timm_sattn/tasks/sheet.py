"""A number for each image and class, in bounded memory."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

#: How many numbers are worked on at a time, and how many bytes stay out of the temporary file.
CELLS, _IN_MEMORY = 1 << 21, 1 << 26


class Sheet:
    """(N, K) float32, kept as transposed blocks of rows, so that columns read quickly too."""

    def __init__(self, batches: Iterable[Tensor]) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._blocks: list[slice] = []
        self.height = self.width = 0
        #: Of one image's numbers.
        self.shape: tuple[int, ...] = ()
        waiting, cells = [], 0
        for batch in batches:
            self.shape, self.width = batch.shape[1:], batch.shape[1:].numel()
            for part in batch.flatten(1).split(max(1, CELLS // self.width)):
                waiting.append(part.float().cpu())
                if (cells := cells + part.numel()) >= CELLS:
                    self._write(waiting)
                    waiting, cells = [], 0
        if cells:
            self._write(waiting)

    def _write(self, parts: list[Tensor]) -> None:
        block = torch.cat(parts)
        self._file.write(block.T.contiguous().numpy().data)
        self._blocks.append(slice(self.height, self.height + len(block)))
        self.height += len(block)

    def _read(self, rows: slice, first: int, count: int) -> Tensor:
        block = torch.empty(count, rows.stop - rows.start)
        self._file.seek(4 * (rows.start * self.width + first * block.shape[1]))
        self._file.readinto(block.numpy().data)
        return block

    def rows(self) -> Iterator[tuple[slice, Tensor]]:
        """Each block's place, and its images' numbers."""
        for rows in self._blocks:
            yield rows, self._read(rows, 0, self.width).T.contiguous().view(-1, *self.shape)

    def columns(self) -> Iterator[Tensor]:
        step = max(1, CELLS // self.height)
        for first in range(0, self.width, step):
            count = min(step, self.width - first)
            yield from torch.cat([self._read(rows, first, count) for rows in self._blocks], 1)
