"""Multi-label training on real images, with every figure checked against scikit-learn.

ELPV's cells are labelled defective and monocrystalline, in two 0/1 columns. Each mosaic is four
CIFAR-10 images, labelled with their classes in one cell.
"""

import argparse
import csv
import random
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from elpv_labels import elpv_labels
from PIL import Image
from sklearn import metrics
from timing import print_machine

import timm_sattn
from timm_sattn.data.images import read_image
from timm_sattn.data.sources import open_dataset


def elpv(source: Path, _: Path) -> tuple[list[list], dict]:
    rows = [
        [source / path, "train" if number % 4 else "test", float(defect) > 0, kind == "mono"]
        for number, (path, defect, kind) in enumerate(elpv_labels(source))
    ]
    return [["path", "split", "defective", "mono"], *rows], {"label_column": ["defective", "mono"]}


def mosaics(source: Path, folder: Path) -> tuple[list[list], dict]:
    dataset, chance, rows = open_dataset(source), random.Random(0), [["path", "split", "label"]]
    for split, count in (("train", 2000), ("test", 1000)):
        tiles = chance.sample(dataset.splits[split], 4 * count)
        for number in range(count):
            four, image = tiles[number::count], Image.new("RGB", (64, 64))
            for place, tile in enumerate(four):
                image.paste(read_image(tile), (place % 2 * 32, place // 2 * 32))
            image.save(file := folder / f"{split}{number}.png")
            rows.append([file, split, ";".join(tile.label for tile in four)])
    return rows, {"multilabel": ";"}


@torch.inference_mode()
def by_scikit_learn(model: Path, table: Path, options: dict) -> dict[str, float]:
    module = timm.create_model(f"local-dir:{model}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    ours, test = timm_sattn.load(model), open_dataset(table, **options).test
    images = torch.stack([transform(Image.open(s.source).convert("RGB")) for s in test])
    probs = torch.cat([module(batch) for batch in images.split(32)]).sigmoid().numpy()
    truth = [[name in ours.task.classes_in(s.label) for name in ours.labels] for s in test]
    given = probs >= np.array(ours.task.thresholds)
    return {
        "map": metrics.average_precision_score(truth, probs),
        "macro_f1": metrics.f1_score(truth, given, average="macro"),
        "micro_f1": metrics.f1_score(truth, given, average="micro"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--elpv", type=Path, required=True, help="the folder with labels.csv")
    parser.add_argument("--cifar10", default="cifar10")
    args = parser.parse_args()
    print_machine(torch.device("cpu"))
    for make, source in ((elpv, args.elpv.resolve()), (mosaics, args.cifar10)):
        with tempfile.TemporaryDirectory() as scratch:
            rows, options = make(source, Path(scratch))
            with (table := Path(scratch, "table.csv")).open("w", newline="") as stream:
                csv.writer(stream).writerows(rows)
            settings = {"model": "resnet18", "img_size": 96, "epochs": 3}
            [run] = timm_sattn.train(table, Path(scratch, "run"), **settings, **options)
            for key, theirs in by_scikit_learn(run.model, table, options).items():
                ours = getattr(run.scores, key)
                print(f"{make.__name__}, {key}: {ours:.3f}, by scikit-learn {100 * theirs:.3f}")


if __name__ == "__main__":
    main()
