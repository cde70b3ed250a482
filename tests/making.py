"""Makes the small models and image folders that tests work on."""

import argparse
import csv
import os
import subprocess
import sys

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn

import timm_sattn
from timm_sattn.data.scan import Scan
from timm_sattn.data.sources import open_dataset
from timm_sattn.layers import CbamGate, Gate
from timm_sattn.storage.lineage import split_for_training
from timm_sattn.storage.seen import Seen

#: Model arguments for a ResNet that trains in a second.
TINY = {"layers": [1, 1, 1, 1], "channels": [8, 8, 8, 8]}
#: Recipe settings for such a run.
QUICK = {
    "pretrained": False,
    "model_kwargs": TINY,
    "img_size": 32,
    "epochs": 2,
    "batch_size": 8,
    "lr": 0.01,
}
COLOURS = [(220, 30, 30), (30, 220, 30), (30, 30, 220), (220, 220, 30), (30, 220, 220)]


def picture(seed, size=(40, 32), colour=(128, 128, 128)):
    """Smooth blotches around a colour, different for every seed."""
    noise = np.random.default_rng(seed).normal(colour, 40, (4, 4, 3))
    return Image.fromarray(noise.clip(0, 255).astype(np.uint8)).resize(size, Image.BICUBIC)


def class_folders(root, labels=("red", "green", "blue"), count=8, seed=0, size=(40, 32)):
    """Classes that their colour tells apart."""
    for number, label in enumerate(labels):
        (root / label).mkdir(parents=True)
        for index in range(count):
            image = picture([seed, number, index], size, COLOURS[number % len(COLOURS)])
            image.save(root / label / f"{index}.png")
    return root


def split_folders(root, labels=("red", "green", "blue")):
    for seed, (split, count) in enumerate({"train": 12, "val": 3, "test": 5}.items()):
        class_folders(root / split, labels, count, seed)
    return root


def split_of(data, train_on_val=False, **options):
    """The split that `train` makes."""
    scan = Scan(open_dataset(data, **options), skip_bad=False)
    return split_for_training(scan, Seen(), train_on_val)


def write_table(file, header, rows):
    with file.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([header.split(","), *rows])
    return file


def train_more(earlier, data, out, **options):
    """Go on from a run, for one epoch."""
    settings = {"pretrained": True, "model_kwargs": {}, "epochs": 1}
    return train_tiny(data, out, settings, model=earlier, **options)


def train_tiny(data, out, settings=None, **options):
    options = {"device": "cpu", **options}
    return timm_sattn.train(data, out, settings=QUICK | (settings or {}), **options)[0]


@torch.no_grad()
def stirred(model):
    """The model with gates that are not neutral and BatchNorm that is not the identity."""
    torch.manual_seed(0)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.weight.uniform_(0.3, 0.8)
            module.bias.normal_(0, 0.2)
            module.running_mean.normal_(0, 0.2)
            module.running_var.uniform_(0.7, 1.5)
        elif isinstance(module, Gate):
            for parameter in module.parameters():
                parameter.normal_(0, 2 if isinstance(module, CbamGate) else 0.2)
    return model.eval()


def plain_timm_logits(source, files):
    """What a user of timm alone gets."""
    model = timm.create_model(source, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    mode = "L" if model.pretrained_cfg["input_size"][0] == 1 else "RGB"
    with torch.no_grad():
        return model(torch.stack([transform(Image.open(file).convert(mode)) for file in files]))


def command(*words, env=None, **options):
    """Run `timm-sattn` in a process of its own."""
    return subprocess.run(
        [sys.executable, "-m", "timm_sattn", *map(str, words)],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | (env or {}),
        check=False,
        **options,
    )


def bitmap_folders(root):
    """Unsplit wide images, in files whose sizes do not depend on Pillow's version."""
    for number, label in enumerate(("red", "green", "blue")):
        (root / label).mkdir(parents=True)
        for index in range(20):
            picture([7, number, index], (64, 32), COLOURS[number]).save(
                root / label / f"{index}.bmp"
            )
    return root


def unusual_files(root):
    """A wide photo, 12 bits in a 16-bit file, and a white shape on a transparent ground."""
    root.mkdir(parents=True, exist_ok=True)
    picture(1, (96, 32)).save(root / "wide.png")
    Image.fromarray(np.asarray(picture(2).convert("L")).astype(np.uint16) * 16).save(
        root / "deep.png"
    )
    icon = Image.new("RGBA", (32, 32))
    icon.paste("white", (8, 8, 24, 24))
    icon.save(root / "icon.png")
    return sorted(root.iterdir())


def checkpoint(file, model, /, ema=None, **args):
    args = {
        "model": "eca_resnet50",
        "model_kwargs": TINY,
        "num_classes": model.num_classes,
        "img_size": 32,
    } | args
    saved = {"args": argparse.Namespace(**args), "state_dict": model.state_dict()}
    torch.save(saved | ({"state_dict_ema": ema.state_dict()} if ema else {}), file)
    return file
