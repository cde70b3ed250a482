"""Chooses the validation images of a data set that has none."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from timm_sattn.data.marks import bundled
from timm_sattn.data.samples import ID_BYTES, Sample

SHARE, MOST = 0.1, 2000
#: How far a class's part may stray from its share before an image has to change sides.
_LEEWAY = 0.2


@dataclass(frozen=True)
class _Bundle:
    """Images that stay on one side."""

    samples: list[Sample]
    #: A number from 0 to 1 that follows from the content alone. Low ones are held out.
    lot: float
    counts: Counter[str]


def hold_out(
    samples: Sequence[Sample],
    classes_in: Callable[[str], Sequence[str]],
    learnt: Collection[Sample] = (),
    watched: Collection[Sample] = (),
) -> set[Sample]:
    """About a tenth of each class. An ancestor's `learnt` images stay, and its `watched` go first.

    Each bundle's own lot decides, so that more images move none of the others. Only a class
    that would get too few or too many takes the next lots, or leaves the last ones.
    """
    sizes = Counter(name for sample in samples for name in classes_in(sample.label))
    share = min(SHARE, MOST / len(samples))
    fewest = {name: max(1, round((1 - _LEEWAY) * share * size)) for name, size in sizes.items()}
    most = {name: max(1, round((1 + _LEEWAY) * share * size)) for name, size in sizes.items()}
    free = [
        _Bundle(
            group,
            _lot(group) - any(sample in watched for sample in group),
            Counter(name for sample in group for name in classes_in(sample.label)),
        )
        for group in bundled(samples)
        if not any(sample in learnt for sample in group)
    ]
    free.sort(key=lambda bundle: bundle.lot)
    chosen: set[Sample] = set()
    held: Counter[str] = Counter()

    def within(bundle: _Bundle, part: float) -> bool:
        return all(held[name] + n <= part * sizes[name] for name, n in bundle.counts.items())

    def by_lot(bundle: _Bundle) -> bool:
        room = (held[name] + n / 2 <= most[name] for name, n in bundle.counts.items())
        return bundle.lot < share and all(room) and within(bundle, 0.5)

    def by_need(bundle: _Bundle) -> bool:
        need = (not held[k] or held[k] + n / 2 <= fewest[k] for k, n in bundle.counts.items())
        return any(need) and within(bundle, 0.5)

    def as_last_resort(bundle: _Bundle) -> bool:
        return not chosen and all(n < sizes[name] for name, n in bundle.counts.items())

    for wanted in (by_lot, by_need, as_last_resort):
        for bundle in free:
            fits = not chosen or len(chosen) + len(bundle.samples) <= 1.05 * MOST
            if fits and wanted(bundle) and bundle.samples[0] not in chosen:
                chosen.update(bundle.samples)
                held.update(bundle.counts)
    return chosen


def _lot(bundle: Sequence[Sample]) -> float:
    """A group keeps its lot as it grows, and an image as it gains smaller copies."""
    if groups := [sample.group for sample in bundle if sample.group]:
        key = hashlib.sha256(min(groups).encode()).digest()
    else:
        key = max(bundle, key=lambda sample: (sample.mark[ID_BYTES], sample.id[::-1])).id
    return int.from_bytes(key[:4]) / 2**32
