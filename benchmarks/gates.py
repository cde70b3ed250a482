"""Where a Streamlined gate helps: first variants on validation images, then one on test images.

    python benchmarks/gates.py variants WORK --backbone resnet50 --aircraft DIR --cifar100 DIR
    python benchmarks/gates.py test WORK --backbone resnet50 --aircraft DIR --flowers DIR ...

The sets are cut as in few_images.py, to 100 images a class. The figures go to zoo/gates/.
"""

import argparse
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from few_images import SETS, write_case
from torch import Tensor, nn
from torch.nn import functional as F

import timm_sattn
from timm_sattn import hardware
from timm_sattn.data.scan import Scan
from timm_sattn.data.sources import open_dataset
from timm_sattn.layers import Gate, StreamlinedGate
from timm_sattn.models.families import FAMILIES
from timm_sattn.models.gating import gated_blocks
from timm_sattn.reporting.significance import paired_difference
from timm_sattn.resources import ZOO
from timm_sattn.storage.atomic import write_json
from timm_sattn.storage.image_results import read_results
from timm_sattn.training.images import ImagePool
from timm_sattn.training.processes import Processes
from timm_sattn.training.recipe_files import parse_settings, read_recipe
from timm_sattn.versions import FORMAT
from timm_sattn.workflows.learning import Job, Learning

SCORED = 2000
SHORT = {
    "aircraft": {"input_size": [3, 128, 192], "epochs": 10, "batch_size": 32},
    "cifar100": {"img_size": 64, "epochs": 3, "batch_size": 128},
}


class NormalisedGate(StreamlinedGate):
    def channel_weights(self, x: Tensor, mean: Tensor) -> Tensor:
        return super().channel_weights(x, F.layer_norm(mean, mean.shape[1:]))


def plain_blocks(model: nn.Module) -> list[Any]:
    kinds = tuple(kind for family in FAMILIES for kind in family.blocks)
    return [module for module in model.modules() if isinstance(module, kinds)]


def other_input(model: nn.Module) -> None:
    """A ResNet's gate gets a normalised mean, and a ConvNeXt's a raw one."""
    for _, block in gated_blocks(model):
        if hasattr(block, "_normalised"):
            block._normalised = lambda mean: mean
        else:
            block.se = NormalisedGate(block.width())


def inside(model: nn.Module) -> None:
    """Between the block's spatial convolution and its last layer."""
    for block in plain_blocks(model):
        if hasattr(block, "conv_dw"):
            block.conv_dw = nn.Sequential(block.conv_dw, NormalisedGate(block.conv_dw.out_channels))
        else:
            act = "act2" if hasattr(block, "conv3") else "act1"
            gate = StreamlinedGate(block.conv2.in_channels)
            setattr(block, act, nn.Sequential(getattr(block, act), gate))


def after_the_sum(model: nn.Module) -> None:
    for block in plain_blocks(model):
        if hasattr(block, "gamma"):
            block.gate = NormalisedGate(len(block.gamma))
        else:
            block.gate = StreamlinedGate(getattr(block, "bn3", block.bn2).num_features)
        block.register_forward_hook(lambda block, _, output: block.gate(output))


def frozen(model: Any) -> None:
    model.requires_grad_(False)
    for module in (model.get_classifier(), *(m for m in model.modules() if isinstance(m, Gate))):
        module.requires_grad_(True)


def variants(epochs: int) -> dict[str, tuple[dict, Callable[[nn.Module], None] | None]]:
    """Each one's settings, and its change to the model."""
    gate, long = {"sattn.gate": "streamlined"}, {"epochs": 3 * epochs}
    adapter = {"lr": 2e-3, "sattn.gentle": True}
    return {
        "No gate": ({}, None),
        "The gate": (gate, None),
        "At 10 times the rate": (gate | {"sattn.gate_lr": 10}, None),
        "At a tenth of the rate": (gate | {"sattn.gate_lr": 0.1}, None),
        "With the other input": (gate, other_input),
        "Inside the block": ({}, inside),
        "After the sum": ({}, after_the_sum),
        "Frozen backbone, no gate": (adapter, frozen),
        "Frozen backbone, the gate": (adapter | gate, frozen),
        "3 times as long, no gate": (long, None),
        "3 times as long, the gate": (long | gate, None),
    }


def try_variants(name: str, args: argparse.Namespace) -> dict[str, Any]:
    """The last epoch's top-1, on Aircraft's validation split or on other training images."""
    data = args.aircraft if name == "aircraft" else args.work / f"{name}-variants"
    if not data.exists():
        write_case(data, name, getattr(args, name), 100, True, 5000)
        (data / "test").rename(data / "val")
    processes, out = Processes(hardware.pick_device()), args.work / f"{name}-{args.backbone}"
    pool, rows = ImagePool(Scan(open_dataset(data), False), processes.device), {}
    common = SHORT[name] | parse_settings(args.set) | {"model": args.backbone}
    for seed in range(args.seeds):
        for title, (settings, change) in variants(common["epochs"]).items():
            recipe = read_recipe(None, common | settings | {"seed": seed, "sattn.calibrate": False})
            learning = Learning(Job(out, recipe, recipe, pool, FORMAT, processes), None, id)
            if change:
                change(learning.model)
            learning.fine_tune()
            shutil.rmtree(out)
            last = learning.run.history[-1]
            rows.setdefault(title, []).append(round(last["val_top1"], 2))
            print(name, args.backbone, title, rows[title], flush=True)
    return {"n": last["val_images"], "settings": common, "top1": rows}


def test(name: str, args: argparse.Namespace) -> dict[str, Any]:
    if not (data := args.work / f"{name}-gates").exists():
        write_case(data, name, getattr(args, name), 100, False, SCORED)
    out, settings = args.work / f"{name}-{args.backbone}-test", parse_settings(args.set)
    study = {"model": args.backbone, "gate": ["none", "streamlined"], "seeds": args.seeds}
    runs = timm_sattn.train(data, out, **study, settings=settings)
    right = np.array([(r.guesses == r.targets).numpy() for r in map(read_results, runs)])
    top1 = [round(run.scores.top1, 2) for run in runs]
    difference = vars(paired_difference(right[1::2], right[::2]))
    figures = {"plain": top1[::2], "gated": top1[1::2], **difference}
    return {"n": right.shape[1], "settings": settings, **figures}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("stage", choices=["variants", "test"])
    parser.add_argument("work", type=Path)
    for name in SETS:
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--backbone", default="resnet50")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--results", type=Path, default=ZOO / "gates")
    args = parser.parse_args()
    hardware.keep_freed_memory()
    for name in (name for name in SETS if getattr(args, name)):
        figures = (test if args.stage == "test" else try_variants)(name, args)
        facts = {"stage": args.stage, "backbone": args.backbone, "data": name}
        facts["hardware"] = hardware.describe(hardware.pick_device())
        write_json(args.results / f"{args.stage}-{args.backbone}-{name}.json", facts | figures)


if __name__ == "__main__":
    main()
