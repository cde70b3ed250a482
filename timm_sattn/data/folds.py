"""Deals images into the folds of a cross-validation."""

from collections import Counter
from collections.abc import Callable, Sequence

from timm_sattn.data.marks import bundled
from timm_sattn.data.samples import Sample
from timm_sattn.errors import SattnError


def deal(
    samples: Sequence[Sample], count: int, classes_in: Callable[[str], Sequence[str]]
) -> list[list[Sample]]:
    """Groups and copies stay together, and each class is spread as evenly as they allow.

    What holds the last images of a class is in no fold, so that every class always trains.
    """
    samples = sorted(samples, key=lambda sample: (sample.id, sample.label, sample.group))

    def classes_of(part: Sequence[Sample]) -> Counter[str]:
        return Counter(name for sample in part for name in classes_in(sample.label))

    sizes, folds = classes_of(samples), [list[Sample]() for _ in range(count)]
    held = [Counter[str]() for _ in folds]
    for bundle in sorted(bundled(samples), key=len, reverse=True):
        own = classes_of(bundle)
        places = [
            (sum(held[k][name] * n / sizes[name] ** 2 for name, n in own.items()), len(fold), k)
            for k, fold in enumerate(folds)
            if all(held[k][name] + n < sizes[name] for name, n in own.items())
        ]
        if places:
            folds[place := min(places)[2]] += bundle
            held[place] += own
    if not all(folds):
        raise SattnError(
            f"These images and their groups fill only {sum(map(bool, folds))} of {count} folds. "
            "Lower --folds, or add images."
        )
    return folds
