"""Whether class activation maps point at the aircraft, by FGVC-Aircraft's official boxes.

Each MODEL is NAME=MODEL or a model. The figures go to zoo/localisation.json.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from timm_sattn import hardware
from timm_sattn.data.aircraft import find_aircraft, read_aircraft, read_annotations
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.data.samples import Sample
from timm_sattn.heatmaps import enlarge
from timm_sattn.inference.maps import class_maps
from timm_sattn.resources import ZOO
from timm_sattn.storage.atomic import write_json
from timm_sattn.workflows.load import load


def box_mask(sample: Sample, box: str, preprocessing: Preprocessing) -> np.ndarray:
    """The box, through the same resize and crop as the image. Its coordinates start at 1."""
    left, top, right, bottom = map(int, box.split())
    width, height = Image.open(sample.source).size
    mask = np.zeros((height - sample.banner, width), np.uint8)
    mask[top - 1 : bottom, left - 1 : right] = 255
    return preprocessing.pixels(Sample(mask))[..., 0] > 127


def centred_blob(height: int, width: int) -> np.ndarray:
    """A Gaussian whose deviation is a quarter of each side."""
    y, x = (np.linspace(-2, 2, side) for side in (height, width))
    return np.exp(-(y[:, None] ** 2 + x**2) / 2)


def measure(heat: np.ndarray, mask: np.ndarray) -> tuple[float, float]:
    """Whether the peak is inside, and the share of the map that is. An empty map scores nothing."""
    return (mask.flat[heat.argmax()], heat[mask].sum() / heat.sum()) if heat.any() else (0, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    args = parser.parse_args()
    folder = find_aircraft(args.data)
    dataset, boxes = read_aircraft(folder), read_annotations(folder / "images_box.txt")
    rows = {}
    for given in args.models:
        name, _, model = given.partition("=")
        classifier = load(model or name)
        preprocessing = classifier.preprocessing
        masks = [box_mask(s, boxes[Path(s.name).stem], preprocessing) for s in dataset.test]
        maps = (
            m
            for *_, x in classifier.inputs(dataset.test)
            for m in class_maps(classifier.module, x).heat
        )
        heats = (enlarge(heat.numpy(), preprocessing.size[::-1]) for heat in maps)
        rows[name] = [measure(heat, mask) for heat, mask in zip(heats, masks, strict=True)]
    blob = centred_blob(*preprocessing.size)
    rows["a centred blob"] = [measure(blob, mask) for mask in masks]
    means = {
        name: (100 * np.mean(values, axis=0, dtype=float)).round(1).tolist()
        for name, values in rows.items()
    }
    record = {
        "data": dataset.name,
        "n": len(masks),
        "hardware": hardware.describe(classifier.device),
    }
    record |= {"box_area": round(100 * float(np.mean(masks)), 1), "peak_and_share": means}
    write_json(ZOO / "localisation.json", record)
    print(record)


if __name__ == "__main__":
    main()
