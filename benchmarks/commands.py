"""Whole commands, start-up included.

PHOTOS is a folder of JPEG files. With --enlarge, they are first scaled to 12 megapixels, as a
phone takes them. Too few are repeated.
"""

import argparse
import itertools
import os
import sys
import tempfile
from pathlib import Path

import torch
from PIL import Image, ImageOps
from timing import SATTN, interleave, print_machine, process, report


def fill(folder: Path, photos: list[Path], count: int) -> Path:
    folder.mkdir()
    for index, photo in zip(range(count), itertools.cycle(photos), strict=False):
        (folder / f"{index:04}.jpg").symlink_to(photo.resolve())
    return folder


def enlarged(folder: Path, photos: list[Path]) -> list[Path]:
    for photo in photos:
        ImageOps.fit(Image.open(photo).convert("RGB"), (4000, 3000)).save(
            folder / photo.name, quality=92
        )
    return [folder / photo.name for photo in photos]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--model", default="streamlined_resnet50")
    parser.add_argument("--enlarge", action="store_true")
    parser.add_argument("--only", nargs="+", default=["start", "predict", "explain"])
    parser.add_argument("--rounds", type=int, default=1, help="for predict on 1,000 photos")
    args = parser.parse_args()
    print_machine(torch.device("cpu"))
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    loop = [sys.executable, Path(__file__).with_name("timm_loop.py"), args.model]
    predict = [*SATTN, "predict", args.model]
    with tempfile.TemporaryDirectory() as scratch:
        photos = sorted(args.photos.glob("*.jpg"))
        photos = enlarged(Path(scratch), photos[:50]) if args.enlarge else photos
        one, hundred, thousand = (fill(Path(scratch, str(n)), photos, n) for n in (1, 100, 1000))
        if "start" in args.only:
            work = {
                name: process(sys.executable, "-c", f"import {name}")
                for name in ("timm", "timm_sattn")
            }
            report("start-up", interleave(work | {"--help": process(*SATTN, "--help")}, 5, 1))
            work = {"timm's loop": process(*loop, one), "predict": process(*predict, one)}
            report("one photo", interleave(work, 3, 1))
        if "predict" in args.only:
            work = {"timm's loop": process(*loop, thousand), "predict": process(*predict, thousand)}
            report("1,000 photos", interleave(work, args.rounds, 0))
        if "explain" in args.only:
            explain = [
                *SATTN,
                "explain",
                hundred,
                "--model",
                args.model,
                "--out",
                Path(scratch, "a.png"),
            ]
            work = {"predict": process(*predict, hundred), "explain": process(*explain)}
            report("100 photos", interleave(work, 2, 0))


if __name__ == "__main__":
    main()
