"""cleanlab's ranking of a folder's labels, with a tuned head: `cleanlab_peer.py DATA CSV`."""

import csv
import sys
from pathlib import Path

import numpy as np
import timm
from cleanlab.rank import get_label_quality_scores
from peers import outputs
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize
from torchvision.datasets import ImageFolder

from timm_sattn import hardware

if __name__ == "__main__":
    hardware.keep_freed_memory()
    data, out = map(Path, sys.argv[1:])
    model = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224)
    features, labels = outputs(model, data, 224)
    head = LogisticRegressionCV(Cs=[1, 10, 100], cv=3, scoring="neg_log_loss", max_iter=1000)
    probs = cross_val_predict(head, normalize(features), labels, cv=5, method="predict_proba")
    quality = get_label_quality_scores(np.array(labels), probs)
    with out.open("w", encoding="utf-8", newline="") as stream:
        rows = (
            (file, "label", 1 - q)
            for (file, _), q in zip(ImageFolder(data).imgs, quality, strict=True)
        )
        csv.writer(stream).writerows([("file", "kind", "score"), *rows])
