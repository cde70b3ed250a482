"""Exported files against what a user has otherwise, and what int8 costs in accuracy."""

import argparse
import tempfile
from copy import deepcopy
from functools import partial
from pathlib import Path

import torch
from runtimes import FILE_RUNTIMES, compiled
from timing import interleave, print_machine, report

import timm_sattn
from timm_sattn import hardware
from timm_sattn.inference.onnx_export import write_onnx
from timm_sattn.models.folding import folded
from timm_sattn.storage.model_folder import load_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", help="what the model was trained on")
    parser.add_argument("--compile", action="store_true", help="also the unfolded model, compiled")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--no-score", action="store_true", help="time, and leave out the accuracy")
    args = parser.parse_args()
    print_machine(torch.device("cpu"))
    hardware.keep_freed_memory()  # Eager PyTorch gains most from this.
    module, config = load_model(args.model)
    eager = deepcopy(module).to(memory_format=torch.channels_last)
    fast = folded(module, torch.device("cpu"))
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        files = {name: Path(folder, f"{name}.onnx") for name in ("unfolded", "fp32", "int8")}
        write_onnx(module, config, files["unfolded"])
        timm_sattn.export(args.model, files["fp32"])
        print(timm_sattn.export(args.model, files["int8"], int8=args.data))
        for batch in (16, 1):
            images = torch.randn(batch, *config.preprocessing.input_size)
            last = images.contiguous(memory_format=torch.channels_last)
            work = {"unfolded eager": partial(eager, last)}
            work["folded eager"] = partial(fast, last)
            if args.compile and batch > 1:
                work["unfolded compiled"] = partial(compiled(module), images)
            for name, file in files.items():
                for runtime, start in FILE_RUNTIMES.items():
                    work[f"{name} {runtime}"] = partial(start(file), images)
            title = f"batch {batch}, {config.preprocessing.size}"
            report(title, interleave(work, args.rounds))
        if args.no_score:
            return
        recorded = config.timm_sattn.metrics.get("test")
        full = recorded["top1"] if recorded else timm_sattn.evaluate(files["fp32"], args.data).top1
        small = timm_sattn.evaluate(files["int8"], args.data)
        print(f"top-1 on {small.n} {small.split} images: fp32 {full:.2f}, int8 {small.top1:.2f}")


if __name__ == "__main__":
    main()
