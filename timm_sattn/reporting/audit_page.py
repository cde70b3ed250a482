"""An audit as one HTML page."""

from collections.abc import Sequence

from PIL import Image, ImageOps

from timm_sattn.data.dataset import Dataset
from timm_sattn.data.depth import Reading
from timm_sattn.data.images import read_image
from timm_sattn.data.marks import copy_sets
from timm_sattn.data.samples import Sample
from timm_sattn.reporting.findings import Finding
from timm_sattn.reporting.page import render

#: Each part of the page shows this many, and a set of copies this many of its images.
SHOWN, _OF_A_SET = 200, 4
_THUMBNAIL = (140, 140)


def render_audit(dataset: Dataset, findings: Sequence[Finding], reading: Reading) -> str:
    def thumbnail(sample: Sample) -> Image.Image:
        image = read_image(sample, _THUMBNAIL, reading=reading)
        return ImageOps.contain(image, _THUMBNAIL) if max(image.size) > _THUMBNAIL[0] else image

    splits = {sample: split for split, samples in dataset.splits.items() for sample in samples}
    sets: dict[bool, list[list[Sample]]] = {True: [], False: []}
    # Copies that disagree come first, and within a set, one image of each split and label.
    for group in sorted(copy_sets(dataset.samples), key=lambda g: len({s.label for s in g}) == 1):
        firsts = {(splits[sample], sample.label): sample for sample in reversed(group)}.values()
        ordered = sorted(group, key=lambda sample: sample not in firsts)
        sets[len({splits[sample] for sample in group}) > 1].append(ordered)
    return render(
        "audit.html.jinja",
        title=f"Audit of {dataset.name}",
        dataset=dataset,
        splits=splits,
        labels=[finding for finding in findings if finding.kind == "label"],
        outliers=[finding for finding in findings if finding.kind == "outlier"],
        across=sets[True],
        within=sets[False],
        thumbnail=thumbnail,
        shown=SHOWN,
        of_a_set=_OF_A_SET,
    )
