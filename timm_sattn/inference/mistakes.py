"""Gathers what a report shows of a run: every prediction, and the worst mistakes with maps."""

import hashlib
from contextlib import suppress

import numpy as np
import torch
from torchvision.transforms.v2.functional import resize

from timm_sattn.errors import SattnError
from timm_sattn.inference.classifier import Classifier
from timm_sattn.inference.scoring import Evaluation
from timm_sattn.storage.image_results import ImageResults

MISTAKES = 12
THUMBNAIL_PX = 160


def gather_results(
    classifier: Classifier, scored: Evaluation, with_maps: bool = True
) -> ImageResults:
    names, targets, guesses, probs, by_class = vars(scored.outcomes).values()
    wrong = ((guesses != targets) & (guesses >= 0)).nonzero()[:, 0]
    rows = wrong[probs[wrong].argsort(descending=True, stable=True)[:MISTAKES]]
    thumbnails, heat = torch.zeros(0, 1, 1, 3, dtype=torch.uint8), torch.zeros(len(rows), 1, 1)
    if len(rows):
        preprocessing = classifier.preprocessing
        pixels = np.stack([preprocessing.pixels(scored.samples[row]) for row in rows])
        images = torch.from_numpy(pixels).permute(0, 3, 1, 2)
        with suppress(SattnError):  # A transformer has no such maps.
            inputs = preprocessing.normalize(images.to(classifier.device))
            heat = classifier.maps(inputs).heat if with_maps else heat
        if max(preprocessing.size) > THUMBNAIL_PX:
            images = resize(images, None, max_size=THUMBNAIL_PX)
        thumbnails = images.permute(0, 2, 3, 1)
    hashes = (hashlib.sha256(s.id + s.label.encode()).digest()[:7] for s in scored.samples)
    ids, groups = torch.tensor([*map(int.from_bytes, hashes)]), torch.from_numpy(scored.groups)
    return ImageResults(
        names, targets, guesses, probs, rows, thumbnails, heat, ids, groups, by_class
    )
