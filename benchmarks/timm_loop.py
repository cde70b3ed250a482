"""The baseline for `predict`: the loop of timm's quickstart, in batches of 32."""

import sys
from pathlib import Path

import timm
import torch
from PIL import Image

import timm_sattn  # noqa: F401

model = timm.create_model(sys.argv[1], pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_data_config(model.pretrained_cfg))
files = sorted(Path(sys.argv[2]).iterdir())
with torch.inference_mode():
    for start in range(0, len(files), 32):
        batch = files[start : start + 32]
        images = torch.stack([transform(Image.open(file).convert("RGB")) for file in batch])
        for file, *top in zip(batch, *model(images).softmax(1).topk(5), strict=True):
            print(file, top[1].tolist(), top[0].tolist())
