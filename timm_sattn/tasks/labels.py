"""The spelling and the order of class names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from timm_sattn.errors import SattnError, some


def clean_label(text: str) -> str:
    """One spelling for labels that look the same."""
    return unicodedata.normalize("NFC", re.sub("[\0\u200b\ufeff]", "", text)).strip()


def class_order(labels: Iterable[str]) -> list[str]:
    """Numbers by value, then letters regardless of case, then code points: 1, 2, 10, a, B, 犬."""

    def key(label: str) -> tuple[list[str | int], str]:
        parts = re.split(r"([0-9]+)", label.casefold())
        return [int(part) if odd % 2 else part for odd, part in enumerate(parts)], label

    return sorted(set(labels), key=key)


def class_numbers(wanted: Iterable[str], classes: Sequence[str]) -> dict[str, int]:
    """The numbers of a model's `classes` by name, once it is known to have all that are wanted."""
    numbers = {clean_label(name) or name: number for number, name in enumerate(classes)}
    if unknown := class_order(set(wanted) - numbers.keys()):
        raise SattnError(
            f"The model does not know the classes {some(map(repr, unknown))}; it has "
            f"{some(map(repr, classes))}. Rename or remove them, or train on them."
        )
    return numbers
