"""Reads every image once: to check it, to mark it, and to find the data set's range of values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from timm_sattn.console import progress
from timm_sattn.data.dataset import SPLITS, Dataset
from timm_sattn.data.decoding import in_batches, parallel_map, report_unreadable, worker_count
from timm_sattn.data.depth import Reading, Values
from timm_sattn.data.images import ImageError, read_picture
from timm_sattn.data.marks import SKETCH_SIDE, mark_of
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.data.samples import Sample
from timm_sattn.errors import SattnError, some


@dataclass(frozen=True)
class Keep:
    """Has the scan keep pixels too, so that these images are not decoded a second time."""

    #: The first `count` images of the data set, in the order of its splits.
    count: int
    form: Preprocessing
    #: Takes their positions, and (N, H, W, 3) uint8.
    store: Callable[[list[int], np.ndarray], None]


#: An image's mark and values, or why it cannot be read.
_Found = tuple[bytes, Values] | str


class Scan:
    """A data set's splits with their marks. Each is read when it is first asked for.

    Without a `reading`, `whole` finds the one that fits the training and validation images.
    """

    def __init__(self, dataset: Dataset, skip_bad: bool | None, reading: Reading | None = None):
        self.dataset, self.skip_bad, self._reading = dataset, skip_bad, reading
        #: How many images of each split were skipped.
        self.unreadable: dict[str, int] = {}
        #: The position of each image that `Keep` stored, by its id.
        self.rows: dict[bytes, int] = {}
        self._splits: dict[str, list[Sample]] = {}

    @property
    def reading(self) -> Reading:
        if self._reading is None:
            self.whole()
        assert self._reading
        return self._reading

    def split(self, name: str) -> list[Sample]:
        if name not in self._splits:
            self._read([name] if self._reading else SPLITS, None)
        return self._splits[name]

    def whole(self, keep: Keep | None = None) -> Dataset:
        if names := [name for name in SPLITS if keep or name not in self._splits]:
            self._read(names, keep)
        scanned = replace(self.dataset, **self._splits)  # type: ignore[arg-type]
        if lost := sorted(set(self.dataset.classes) - set(scanned.classes)):
            raise SattnError(f"No training image of {some(lost)} can be read. Mend or remove them.")
        return scanned

    def _read(self, names: Sequence[str], keep: Keep | None) -> None:
        splits = [name for name in names for _ in getattr(self.dataset, name)]
        samples = [sample for name in names for sample in getattr(self.dataset, name)]
        found = _scan(samples, range(len(samples)), self._reading or Reading(), keep)
        if self._reading is None:
            values = {row: one[1] for row, one in found.items() if isinstance(one, tuple)}
            self._reading = Reading.for_all(v for row, v in values.items() if splits[row] != "test")
            darker = {
                v for v in {*values.values()} if self.reading.range_for(v) != v.evident_range()
            }
            again = [row for row, v in values.items() if v in darker]
            found |= _scan(samples, again, self._reading, keep)
        if not self._splits.keys() >= set(names):
            report_unreadable(
                [one for one in found.values() if isinstance(one, str)], self.skip_bad
            )
        self._splits |= {name: [] for name in names}
        self.unreadable |= dict.fromkeys(names, 0)
        for row, one in found.items():
            if isinstance(one, tuple):
                self._splits[splits[row]].append(marked := replace(samples[row], mark=one[0]))
                if keep and row < keep.count:
                    self.rows[marked.id] = row
            else:
                self.unreadable[splits[row]] += 1


def _scan(
    samples: Sequence[Sample], rows: Sequence[int], reading: Reading, keep: Keep | None
) -> dict[int, _Found]:
    found: dict[int, _Found] = {}
    batches = in_batches(rows, int(np.clip(len(rows) // 64, 8, 256)))
    work = partial(_look, samples, reading, *((keep.form, keep.count) if keep else (None, 0)))
    with progress("Reading images", len(rows)) as bar:
        for part, kept, pixels in parallel_map(work, batches, worker_count(samples)):
            found |= part
            if keep and kept:
                keep.store(kept, pixels)
            bar.update(len(part))
    return found


def _look(
    samples: Sequence[Sample],
    reading: Reading,
    form: Preprocessing | None,
    count: int,
    rows: Sequence[int],
) -> tuple[dict[int, _Found], list[int], np.ndarray]:
    found: dict[int, _Found] = {}
    kept = {}
    at_least = form.size if form else (SKETCH_SIDE, SKETCH_SIDE)
    for row in rows:
        try:
            picture = read_picture(samples[row], at_least, hashed=True)
            rgb = picture.rgb(reading)
            if form and row < count:
                kept[row] = form.resized(picture.without_banner(rgb), samples[row])
            found[row] = mark_of(picture, rgb), picture.values
        except ImageError as error:
            found[row] = str(error)
    return found, list(kept), np.array(list(kept.values()), np.uint8)
