"""One training step of each gate against the plain network, all else equal."""

import argparse
from functools import partial

import timm
import torch
from timing import interleave, print_machine, report

import timm_sattn
from timm_sattn import hardware
from timm_sattn.layers import GATES
from timm_sattn.tasks import SingleLabel
from timm_sattn.training.processes import Processes
from timm_sattn.training.recipe import Recipe
from timm_sattn.training.step import Stepper


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="resnet50")
    parser.add_argument("--gates", nargs="+", default=list(GATES))
    parser.add_argument("--shapes", nargs="+", default=["128x64", "32x224"], help="BATCHxPIXELS")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    device = hardware.pick_device()
    print_machine(device)
    hardware.keep_freed_memory()  # As the command does.
    recipe = Recipe(lr=1e-4, torchcompile="inductor" if args.compile else "")
    for shape in args.shapes:
        batch, side = map(int, shape.split("x"))
        images = torch.randn(batch, 3, side, side, device=device)
        targets = torch.randint(10, (batch,), device=device)
        steps = {}
        torch.compiler.reset()
        for name in ["plain", *args.gates]:
            model = timm.create_model(args.backbone, pretrained=True, num_classes=10)
            model = model if name == "plain" else timm_sattn.add_gates(model, name)
            steps[name] = partial(
                Stepper(model, recipe, SingleLabel(), Processes(device)).step, images, targets
            )
        mode = f"{args.backbone}, {'compiled' if args.compile else 'eager'}"
        report(f"{mode}, batch {batch}, {side} px", interleave(steps, args.rounds))


if __name__ == "__main__":
    main()
