"""Whole commands, start-up included. `predict` runs against timm's inference.py at its best.

IMAGES is a folder of image files. With --enlarge, they are first scaled to 12 megapixels, as a
phone takes them. Too few are repeated.
"""

import argparse
import itertools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from PIL import Image, ImageOps
from timing import RIVAL, SATTN, interleave, print_machine, process, report

from timm_sattn import hardware


def fill(folder: Path, photos: list[Path], count: int) -> Path:
    folder.mkdir()
    for index, photo in zip(range(count), itertools.cycle(photos), strict=False):
        (folder / f"{index:05}{photo.suffix}").symlink_to(photo.resolve())
    return folder


def enlarged(folder: Path, photos: list[Path]) -> list[Path]:
    for photo in photos:
        ImageOps.fit(Image.open(photo).convert("RGB"), (4000, 3000)).save(
            folder / photo.name, quality=92
        )
    return [folder / photo.name for photo in photos]


def inference_py(args: argparse.Namespace, images: Path, workers: int) -> Callable[[], object]:
    """With workers, channels-last, our allocator, and batches that fit the cache."""
    script = Path(__file__).parents[1] / "train_scripts/timm_script.py"
    flags = f"--pretrained --device cpu --channels-last --topk 5 -j {workers} -b {args.batch}"
    places = ["--data-dir", images, "--results-dir", images.parent, "--model", args.model]
    return process(*RIVAL, script, args.timm / "inference.py", *flags.split(), *places)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--timm", type=Path, required=True, help="a folder with inference.py")
    parser.add_argument("--model", default="streamlined_resnet50")
    parser.add_argument("--enlarge", action="store_true")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--only", nargs="+", default=["one", "many", "explain"])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print_machine(torch.device("cpu"))
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    predict = [*SATTN, "predict", args.model]
    with tempfile.TemporaryDirectory() as scratch:
        photos = sorted(args.images.iterdir())
        photos = enlarged(Path(scratch), photos[:50]) if args.enlarge else photos
        for name, count in {"one": 1, "many": args.count}.items():
            if name in args.only:
                images = fill(Path(scratch, name), photos, count)
                workers = min(count, hardware.cores())
                work = {"inference.py": inference_py(args, images, workers)}
                work["predict"] = process(*predict, images)
                report(f"{count} images", interleave(work, args.rounds, 0))
        if "explain" in args.only:
            images, grid = fill(Path(scratch, "maps"), photos, 100), Path(scratch, "maps.png")
            explain = [*SATTN, "explain", images, "--model", args.model, "--out", grid]
            work = {"predict": process(*predict, images), "explain": process(*explain)}
            report("100 images", interleave(work, args.rounds, 0))


if __name__ == "__main__":
    main()
