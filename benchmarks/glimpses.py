"""RAM and DRAM with no flags, beside random glimpses and a small convolutional network.

    python benchmarks/glimpses.py RUNS [--data mnist ...] [--kinds reinforce random convnet]
    python benchmarks/glimpses.py RUNS --sizes
    python benchmarks/glimpses.py RUNS --race CHECKOUT

The network gets as many epochs as fit into the glimpse model's training time. `--sizes` times an
image of 60 to 480 px instead. `--race` times MNIST against kevinzakka/recurrent-visual-attention.
RUNS may be the folder of `train_scripts/build_zoo.py`.
"""

import argparse
import random
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from timing import RIVAL, SATTN, interleave, print_machine, process, report
from timm.models import build_model_with_cfg, register_model
from torch import Tensor, nn

import timm_sattn
from timm_sattn import hardware
from timm_sattn.data.cache import cache_folder
from timm_sattn.data.sources import open_dataset
from timm_sattn.storage.model_folder import load_model
from timm_sattn.storage.run_folder import Run, read_run

MODELS = dict.fromkeys(("mnist", "mnist-translated", "mnist-cluttered"), "ram")
MODELS["mnist-strings"] = "dram"


class SmallConvnet(nn.Module):
    """Five convolutions, and the strongest response. A string's places each attend to columns."""

    def __init__(self, num_classes: int = 10, in_chans: int = 1, max_length: int = 0) -> None:
        super().__init__()
        self.max_length, self.num_features, layers = max_length, 96, []
        for width, stride in ((16, 2), (32, 1), (48, 2), (64, 1), (96, 2)):
            conv = nn.Conv2d(in_chans, in_chans := width, 3, stride, 1, bias=False)
            layers += [conv, nn.BatchNorm2d(width), nn.ReLU()]
        self.body = nn.Sequential(*layers)
        if max_length:
            self.order, self.places = nn.GRU(96, 32, batch_first=True), nn.Linear(32, max_length)
        self.reset_classifier(num_classes)

    def reset_classifier(self, num_classes: int) -> None:
        self.num_classes = num_classes
        self.head = nn.Linear(96, num_classes + bool(self.max_length))

    def get_classifier(self) -> nn.Module:
        return self.head

    def forward(self, images: Tensor) -> Tensor:
        columns = self.body(images).amax(2).mT  # (N, W, 96)
        if not self.max_length:
            return self.head(columns.amax(1))
        return self.head((4 * self.places(self.order(columns)[0])).softmax(1).mT @ columns)


@register_model
def small_convnet(pretrained: bool = False, **kwargs: object) -> nn.Module:
    return build_model_with_cfg(SmallConvnet, "small_convnet", pretrained, **kwargs)


def convnet_like(run: Run, data: str, out: Path) -> Run:
    """With that run's recipe. The two models' steps are timed in turn, on one batch."""
    keys = ("input_size", "batch_size", "lr", "scale", "train_interpolation", "smoothing")
    args = {"max_length": run.recipe["model_kwargs"].get("max_length", 0)}
    glimpsing, config = load_model(run.model)
    task, train = config.timm_sattn.task, open_dataset(data).train
    batch = random.Random(0).sample(train, run.recipe["batch_size"])
    images = torch.tensor(np.array([sample.source for sample in batch]))[:, None] / 255
    shares = task.shares(task.targets([sample.label for sample in batch], run.labels), 10)
    convnet = SmallConvnet(**args).to(memory_format=torch.channels_last)
    criterion = task.training_task(convnet, 0).criterion
    steps = {
        "glimpses": lambda: glimpsing.train().training_loss(images, shares, criterion).backward(),
        "convnet": lambda: criterion(convnet(images), shares).backward(),
    }
    ours, theirs = interleave(steps, 30).values()
    epochs = max(1, round(len(run.history) * ours / theirs))
    settings = {key: run.recipe[key] for key in keys} | {"pretrained": False, "model_kwargs": args}
    return timm_sattn.train(data, out, model="small_convnet", epochs=epochs, settings=settings)[0]


@torch.inference_mode()
def time_sizes() -> None:
    models = {
        name: timm.create_model(name, in_chans=1, patch=12, scales=3, glimpses=6)
        for name in ("ram", "dram")
    }
    models["convnet"] = SmallConvnet().to(memory_format=torch.channels_last)
    for side in (60, 120, 240, 480):
        images = torch.rand(64, 1, side, side)
        work = {name: partial(model.eval(), images) for name, model in models.items()}
        report(f"64 images of {side} px", interleave(work, 9))


def race(checkout: Path, out: Path) -> None:
    """Our run to 1.5% validation error, and the rival's epoch, by one of them against three."""

    def rival(epochs: int) -> Callable[[], object]:
        flags = f"--use_gpu false --epochs {epochs} --plot_freq 1000 --data_dir"
        return process(*RIVAL, "main.py", *flags.split(), cache_folder("mnist"))

    ours = [*SATTN, "train", "mnist", "--model", "ram", "--out", out.resolve()]
    with chdir(checkout):
        one, three, whole = interleave({1: rival(1), 3: rival(3), 0: process(*ours)}, 1, 0).values()
    history = read_run(out).history
    first = next(row for row in history if row["val_top1"] >= 98.5)
    # All that is not training counts, the final scoring too.
    seconds = whole - history[-1]["seconds"] + first["seconds"]
    print(
        f"Ours: {seconds:.0f} s, at epoch {first['epoch']}. Theirs: {(three - one) / 2:.1f} s each."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--data", nargs="+", default=list(MODELS))
    parser.add_argument("--kinds", nargs="+", default=["reinforce", "random", "convnet"])
    parser.add_argument("--sizes", action="store_true")
    parser.add_argument("--race", type=Path, metavar="CHECKOUT")
    args = parser.parse_args()
    hardware.keep_freed_memory()
    print_machine(torch.device("cpu"))
    if args.sizes:
        return time_sizes()
    if args.race:
        return race(args.race, args.runs / "race")
    for data in args.data:
        own = args.runs / f"{data}-{MODELS[data]}"
        learnt = partial(timm_sattn.train, data, model=MODELS[data])
        for kind in args.kinds:
            out = own.with_name(f"{data}-{kind}")
            if kind == "convnet":
                run = convnet_like(read_run(own), data, out)
            elif kind == "reinforce":
                [run] = learnt(own)
            else:
                [run] = learnt(out, settings={"model_kwargs.locations": kind})
            print(
                f"{data}, {kind}: error {100 - run.scores.top1:.2f}% after {len(run.history)} "
                f"epochs, {run.seconds:.0f} s",
                flush=True,
            )
    return None


if __name__ == "__main__":
    main()
