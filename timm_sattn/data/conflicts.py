"""Copies that a user should hear of before training: under two labels, or in two splits."""

from timm_sattn.data.dataset import Dataset
from timm_sattn.data.marks import copy_sets
from timm_sattn.errors import some

_LISTED = 20


def conflicts_in(dataset: Dataset) -> list[str]:
    sets, train = copy_sets(dataset.samples), set(dataset.train)
    lines = []
    if torn := [group for group in sets if len({sample.label for sample in group}) > 1]:
        listed = (
            " = ".join(f"{s.name} ({dataset.task.shown(s.label)})" for s in group[:4])
            for group in torn[:_LISTED]
        )
        lines.append(f"Copies with different labels, {len(torn):,} in all:")
        lines += [f"  {line}" for line in listed]
        lines += ["  `timm-sattn audit` lists the rest."] * (len(torn) > _LISTED)
    twins = {sample for group in sets if not train.isdisjoint(group) for sample in group}
    for split in ("val", "test"):
        if names := [sample.name for sample in getattr(dataset, split) if sample in twins]:
            count = f"{len(names):,} of the {split} images"
            lines.append(f"Duplicates: {count} are in train too: {some(names, 3)}")
    return lines
