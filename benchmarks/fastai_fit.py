"""fastai's one-cycle fit of a whole timm model, with a recipe's input, batch and augmentation.

python benchmarks/fastai_fit.py RECIPE DATA OUT MODEL EPOCHS SEED
"""

import sys
from pathlib import Path

import timm
import torch
from fastai.vision import all as fa

from timm_sattn import hardware
from timm_sattn.training.recipe_files import read_recipe


def top1(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return 100 * fa.accuracy(logits, targets)


def main(file: str, data: str, out: str, name: str, epochs: str, seed: str) -> None:
    recipe, device = read_recipe(Path(file), {}), hardware.pick_device()
    size = recipe.input_size[1:] if recipe.input_size else recipe.img_size
    Path(out).mkdir()
    fa.set_seed(int(seed))
    loaders = fa.ImageDataLoaders.from_folder(
        data,
        valid="val",
        bs=recipe.batch_size,
        num_workers=max(1, hardware.cores() - 1),
        item_tfms=fa.RandomResizedCrop(size, recipe.scale[0], recipe.ratio, val_xtra=0),
        batch_tfms=[fa.DeterministicFlip(), fa.Normalize.from_stats(*fa.imagenet_stats)],
    )
    model = timm.create_model(name, pretrained=True, num_classes=loaders.c)
    model.to(memory_format=torch.channels_last)
    loss = fa.LabelSmoothingCrossEntropyFlat(eps=recipe.smoothing)
    learner = fa.Learner(loaders, model, loss, metrics=top1, path=out, wd=recipe.weight_decay)
    dtype = hardware.training_dtype(device)
    fast = torch.autocast(device.type, dtype, enabled=dtype != torch.float32, cache_enabled=False)
    with fast, learner.no_bar():
        learner.fit_one_cycle(int(epochs), recipe.lr, cbs=[fa.CSVLogger()])


if __name__ == "__main__":
    main(*sys.argv[1:])
