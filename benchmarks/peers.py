"""What a practised user would run instead: `peers.py dinov2|fastai|timm DATA OUT`.

All get what we give ourselves: bfloat16 where the hardware has it, channels-last, decoding in
workers, the whole image, and an allocator that keeps freed memory. The two that fine-tune get our
backbone and input size. fastai is installed by hand, and TIMM_CHECKOUT names a checkout of timm.
"""

import os
import runpy
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.metrics import balanced_accuracy_score
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

from timm_sattn import hardware

DEVICE = hardware.pick_device()
DTYPE, WORKERS = hardware.training_dtype(DEVICE), max(1, hardware.cores() - 1)
BACKBONE = "convnext_tiny.fb_in22k"


def side_for(data: Path) -> int:
    return 128 if max(Image.open(next(data.glob("train/*/*"))).size) <= 32 else 224


def batch_size_for(data: Path) -> int:
    count = len(list(data.glob("train/*/*")))
    return 128 if count >= 10_000 else min(16, count // 4)


@torch.inference_mode()
def outputs(model: torch.nn.Module, images: Path, side: int) -> tuple[np.ndarray, list[int]]:
    whole = {"crop_pct": 1.0, "crop_mode": "squash", "interpolation": "bicubic"}
    folder = ImageFolder(images, timm.data.create_transform(side, **whole))
    model.eval().to(DEVICE, DTYPE, memory_format=torch.channels_last)
    batches = DataLoader(folder, 16 if DEVICE.type == "cpu" else 128, num_workers=WORKERS)
    parts = [model(x.to(DEVICE, DTYPE)).float().cpu() for x, _ in batches]
    return torch.cat(parts).numpy(), folder.targets


def dinov2(data: Path, _: Path) -> tuple[list[int], np.ndarray]:
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224)
    head = LogisticRegression(class_weight="balanced", max_iter=1000)
    fitted = make_pipeline(StandardScaler(), head).fit(*outputs(model, data / "train", 224))
    test, truth = outputs(model, data / "test", 224)
    return truth, fitted.predict(test)


def train_py(data: Path, out: Path) -> tuple[list[int], np.ndarray]:
    """As many epochs as fastai takes, at the rate that we use for this backbone."""
    side, classes = side_for(data), len(list(data.glob("train/*")))
    flags = f"""--model {BACKBONE} --pretrained --num-classes {classes} --img-size {side}
        --epochs 5 --warmup-epochs 1 --sched-on-updates --batch-size {batch_size_for(data)}
        --opt adamw --opt-kwargs fused=True --lr 2e-4 --weight-decay 0.05 --scale 0.6 1 --hflip 0
        --color-jitter 0 --channels-last --device {DEVICE.type} --workers {WORKERS}
        --checkpoint-hist 1"""
    flags += " --amp --amp-dtype bfloat16" * (torch.bfloat16 == DTYPE)
    places = ["--data-dir", data, "--output", out, "--experiment", "run", "--val-split", ""]
    sys.argv = ["train.py", *flags.split(), *map(str, places)]
    runpy.run_path(f"{os.environ['TIMM_CHECKOUT']}/train.py", run_name="__main__")
    model = timm.create_model(
        BACKBONE, num_classes=classes, checkpoint_path=out / "run/last.pth.tar"
    )
    logits, truth = outputs(model, data / "test", side)
    return truth, logits.argmax(1)


def fastai(data: Path, out: Path) -> tuple[np.ndarray, np.ndarray]:
    from fastai.vision import all as fa

    splits = {"train": "train", "valid": "test", "num_workers": WORKERS, "seed": 0}
    loaders = fa.ImageDataLoaders.from_folder(
        data, **splits, bs=batch_size_for(data), item_tfms=fa.Resize(side_for(data), "squish")
    )
    learner = fa.vision_learner(loaders, BACKBONE, path=out)
    learner.model.to(memory_format=torch.channels_last)

    class NoValidation(fa.Callback):
        """The test images stand in fastai's validation slot, and are scored once, at the end."""

        def before_validate(self) -> None:
            raise fa.CancelValidException

    fast = torch.autocast(DEVICE.type, DTYPE, enabled=torch.float32 != DTYPE, cache_enabled=False)
    with fast, learner.no_bar():
        learner.fine_tune(4, cbs=[NoValidation()])
        probs, truth = learner.get_preds()
    return truth.numpy(), probs.argmax(1).numpy()


if __name__ == "__main__":
    hardware.keep_freed_memory()
    peer, data, out = sys.argv[1:]
    truth, guesses = {"dinov2": dinov2, "fastai": fastai, "timm": train_py}[peer](
        Path(data), Path(out)
    )
    print(f"Mean per class: {100 * balanced_accuracy_score(truth, guesses):.2f}")
