"""Reads FGVC-Aircraft in its official layout."""

from pathlib import Path

from timm_sattn.data.dataset import SPLITS, Dataset, coarser_levels
from timm_sattn.data.images import ImageError, read_image
from timm_sattn.data.samples import Sample
from timm_sattn.errors import SattnError
from timm_sattn.tasks.labels import clean_label

LEVELS = ("variant", "family", "manufacturer")
ARCHIVE = "fgvc-aircraft-2013b"
BANNER_PX = 20
_ALL_VARIANTS = 100


def find_aircraft(root: Path) -> Path | None:
    """The folder with the annotation lists: `root`, or where the archive unpacks it."""
    folders = (root, root / "data", root / ARCHIVE / "data")
    return next((f for f in folders if (f / "images_variant_train.txt").is_file()), None)


def is_whole(root: Path) -> bool:
    """Whether every list is there, with its images, and the last one unpacked is complete."""
    try:
        for level in LEVELS:
            dataset = read_aircraft(root / ARCHIVE / "data", level)
        files = [Path(str(sample)) for sample in dataset.samples]
        newest = max(files, key=lambda file: file.stat().st_ctime_ns)
        read_image(Sample(newest))
    except OSError, ValueError, ImageError:
        return False
    return True


def read_annotations(file: Path) -> dict[str, str]:
    """An official list: each image's id, then its label or its box."""
    lines = file.read_text(encoding="utf-8-sig").splitlines()
    pairs = (line.strip().partition(" ") for line in lines if line.strip())
    return {image: clean_label(value) for image, _, value in pairs}


def read_aircraft(folder: Path, level: str = "variant") -> Dataset:
    if level not in LEVELS:
        raise SattnError(f"Unknown label level {level!r}. Use {', '.join(LEVELS)}.")
    splits = {
        split: [
            Sample(folder / "images" / f"{image}.jpg", f"{image}.jpg", label, BANNER_PX)
            for image, label in read_annotations(folder / f"images_{level}_{split}.txt").items()
        ]
        for split in SPLITS
    }
    # A part of the set is named for its size, so that its figures never pass for the whole's.
    variants = len(set(read_annotations(folder / "images_variant_train.txt").values()))
    name = "aircraft" if variants == _ALL_VARIANTS else f"aircraft{variants}"
    columns = {}
    for other in LEVELS[LEVELS.index(level) + 1 :]:
        if (file := folder / f"images_{other}_train.txt").is_file():
            values = read_annotations(file)
            columns[other] = [(s.label, values.get(Path(s.name).stem, "")) for s in splits["train"]]
    return Dataset.of(name, splits, known=True, levels=coarser_levels(columns))
