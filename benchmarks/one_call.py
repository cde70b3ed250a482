"""One image through a loaded classifier, against decoding it and a bare forward pass in timm."""

import argparse
import io
from pathlib import Path

import timm
import torch
from PIL import Image
from timing import interleave, print_machine, report

import timm_sattn


def contenders(name: str, upload: bytes) -> dict:
    model = timm.create_model(name, pretrained=True).eval().to(memory_format=torch.channels_last)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    classifier = timm_sattn.load(name, "cpu")

    @torch.inference_mode()
    def bare() -> torch.Tensor:
        return model(transform(Image.open(io.BytesIO(upload)).convert("RGB"))[None])

    return {"bare": bare, "predict": lambda: classifier.predict(upload)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path)
    models = ["resnet18", "streamlined_resnet50"]
    parser.add_argument("--models", nargs="+", default=models)
    args = parser.parse_args()
    print_machine(torch.device("cpu"))
    for name in args.models:
        for image in args.images:
            seconds = interleave(contenders(name, image.read_bytes()), rounds=60, warm_up=5)
            report(f"{name}, {Image.open(image).size}", seconds)


if __name__ == "__main__":
    main()
