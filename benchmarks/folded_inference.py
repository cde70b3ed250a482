"""Folded inference against the plain ResNet-50 and SE-ResNet-50, in the same runtime."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import timm
import torch
from runtimes import FILE_RUNTIMES, compiled
from timing import interleave, print_machine, report
from torch import nn

from timm_sattn import hardware
from timm_sattn.models.folding import folded
from timm_sattn.storage.model_folder import load_model


def build(name: str, device: torch.device) -> nn.Module:
    """Random weights, none of them zero, so that no optimiser can drop a branch."""
    model = timm.create_model(name, zero_init_last=False)
    for parameter in model.parameters():
        if not parameter.any():
            nn.init.normal_(parameter, std=0.02)
    return folded(model, device, inplace=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runtimes", nargs="+", default=["compiled", *FILE_RUNTIMES])
    parser.add_argument("--models", nargs="+", default=["streamlined_resnet50", "seresnet50"])
    parser.add_argument(
        "--shapes", nargs="+", default=["16x224", "1x224", "1x64"], help="BATCHxPIXELS"
    )
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    device = hardware.pick_device()
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    print_machine(device)
    models = {name: build(name, device).to(dtype) for name in ["resnet50", *args.models]}
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        for shape in args.shapes:
            batch, side = map(int, shape.split("x"))
            images = torch.randn(batch, 3, side, side, device=device, dtype=dtype)
            for runtime in args.runtimes:
                work = {}
                for name, model in models.items():
                    if runtime == "compiled":
                        last = images.contiguous(memory_format=torch.channels_last)
                        work[name] = partial(compiled(model), last)
                    else:
                        file = exported(model, side, Path(folder, f"{name}-{side}.onnx"))
                        work[name] = partial(FILE_RUNTIMES[runtime](file), images)
                seconds = interleave(work, args.rounds * (1 if batch > 1 else 4), warm_up=4)
                report(f"{runtime}, {dtype}, batch {batch}, {side} px", seconds)


def exported(model: nn.Module, side: int, file: Path) -> Path:
    from timm_sattn.inference.onnx_export import write_onnx

    if not file.exists():
        config = load_model("resnet50", pretrained=False)[1]
        config.pretrained_cfg["input_size"] = (3, side, side)
        write_onnx(model, config, file)
    return file


if __name__ == "__main__":
    main()
