"""Groups: images of one patient, video or specimen, which never lie on two sides of a split."""

import re
from dataclasses import replace

from timm_sattn.data.dataset import Dataset
from timm_sattn.data.samples import Sample
from timm_sattn.errors import SattnError, some


class DividedGroupError(SattnError):
    """The given splits put one group on two sides."""


def grouped_by_path(dataset: Dataset, pattern: str) -> Dataset:
    """An image's group is what the pattern's parentheses, or else all of it, match in its name."""
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise SattnError(
            f"--group '{pattern}' is no column and no regular expression ({error})."
        ) from error

    def grouped(sample: Sample) -> Sample:
        found = regex.search(sample.name)
        group = found and "/".join(part or "" for part in found.groups() or [found[0]])
        if not group:
            raise SattnError(
                f"--group '{pattern}' is no column, and as a regular expression it does not match "
                f"{sample.name}. Give one that finds every image's group, such as 'patient(\\d+)'."
            )
        return replace(sample, group=group)

    splits = {name: [*map(grouped, samples)] for name, samples in dataset.splits.items()}
    return replace(dataset, **splits)  # type: ignore[arg-type]


def require_whole_groups(dataset: Dataset) -> None:
    sides: dict[str, dict[str, None]] = {}
    for name, samples in dataset.splits.items():
        for group in {sample.group for sample in samples} - {""}:
            sides.setdefault(group, {})[name] = None
    if divided := sorted(f"'{g}' ({', '.join(s)})" for g, s in sides.items() if len(s) > 1):
        raise DividedGroupError(
            f"The splits of '{dataset.name}' divide the groups {some(divided, 3)}, which would "
            "flatter the score. Put each group into one split or, if these are no groups of "
            "related images, rename the column."
        )
