"""Reads the label file of ELPV's solar cells."""

from pathlib import Path


def elpv_labels(source: Path) -> list[list[str]]:
    """Each image's path, defect probability and cell type. Later releases add more columns."""
    return [line.split()[:3] for line in (source / "labels.csv").read_text().splitlines()]
