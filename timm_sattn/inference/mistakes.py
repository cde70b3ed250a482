"""Gathers what a report shows of a run: every prediction, and the worst mistakes with maps."""

from contextlib import suppress

import numpy as np
import torch
from torchvision.transforms.v2.functional import resize

from timm_sattn.errors import SattnError
from timm_sattn.inference.classifier import Classifier
from timm_sattn.inference.maps import class_maps
from timm_sattn.inference.scoring import Scored
from timm_sattn.metrics import predicted
from timm_sattn.storage.predictions import Predictions

MISTAKES = 12
THUMBNAIL_PX = 160


def gather_predictions(classifier: Classifier, scored: Scored) -> Predictions:
    guesses, probs = predicted(scored.logits), scored.logits.softmax(1).amax(1).nan_to_num()
    wrong = ((guesses != scored.targets) & (guesses >= 0)).nonzero()[:, 0]
    rows = wrong[probs[wrong].argsort(descending=True, stable=True)[:MISTAKES]]
    thumbnails, heat = torch.zeros(0, 1, 1, 3, dtype=torch.uint8), torch.zeros(len(rows), 1, 1)
    if len(rows):
        preprocessing = classifier.preprocessing
        pixels = np.stack([preprocessing.pixels(scored.samples[row]) for row in rows])
        images = torch.from_numpy(pixels).permute(0, 3, 1, 2)
        with suppress(SattnError):  # A transformer has no such maps.
            inputs = preprocessing.normalize(images.to(classifier.device))
            heat = class_maps(classifier.module, inputs, guesses[rows]).heat
        if max(preprocessing.size) > THUMBNAIL_PX:
            images = resize(images, None, max_size=THUMBNAIL_PX)
        thumbnails = images.permute(0, 2, 3, 1)
    return Predictions(scored.targets, guesses, probs, rows, thumbnails, heat)
