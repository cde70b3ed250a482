"""Recognises the names that people give to splits, in folders and in tables."""

import re
from collections import Counter
from collections.abc import Collection

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FILLERS = {"set", "sets", "data", "dataset", "split", "images", "image", "imgs", "img", "dir"}


def _parse(name: str) -> tuple[str, tuple[str, ...]] | None:
    """'seg_train' -> ('train', ('seg',))."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\w)(?=(?:set|data)$)", " ", name)
    words = [word for word in re.findall(r"[^\W\d_]+|\d+", spaced.lower()) if word not in _FILLERS]
    splits = [SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES]
    return (
        (splits[0], tuple(w for w in words if w not in SPLIT_NAMES)) if len(splits) == 1 else None
    )


def splits_among(names: Collection[str]) -> dict[str, str]:
    """The names that mean a split: 'Train_set', or 'seg_train' beside 'seg_test'.

    'bullet_train' and 'test_tube' share their other word with no second split, and do not.
    """
    parsed = {name: found for name in names if (found := _parse(name))}
    uses = Counter(rest for _, rest in set(parsed.values()))
    return {
        name: split
        for name, (split, rest) in parsed.items()
        if not rest or uses[rest] > 1 or len(names) == 1
    }
