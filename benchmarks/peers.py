"""What a practised user would run instead: `peers.py dinov2|fastai DATA OUT`.

Both get what we give ourselves: bfloat16 where the processor has it, channels-last, decoding in
workers, the whole image, and an allocator that keeps freed memory. fastai is installed by hand.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
from sklearn.metrics import balanced_accuracy_score

from timm_sattn import hardware

DTYPE = hardware.training_dtype(torch.device("cpu"))


def dinov2(data: Path, _: Path) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from torch.utils.data import DataLoader
    from torchvision.datasets import ImageFolder

    name = "vit_small_patch14_dinov2.lvd142m"
    model = timm.create_model(name, pretrained=True, img_size=224).eval().to(DTYPE)
    whole = {"crop_pct": 1.0, "crop_mode": "squash", "interpolation": "bicubic"}
    transform = timm.data.create_transform(224, **whole)

    @torch.inference_mode()
    def features(split: str) -> tuple[np.ndarray, np.ndarray]:
        folder = ImageFolder(data / split, transform)
        batches = DataLoader(folder, 16, num_workers=1)
        return torch.cat([model(x.to(DTYPE)).float() for x, _ in batches]).numpy(), folder.targets

    head = LogisticRegression(class_weight="balanced", max_iter=1000)
    fitted = make_pipeline(StandardScaler(), head).fit(*features("train"))
    test, truth = features("test")
    return truth, fitted.predict(test)


def fastai(data: Path, out: Path) -> tuple[np.ndarray, np.ndarray]:
    from fastai.vision import all as fa

    splits = {"train": "train", "valid": "test", "num_workers": 1, "seed": 0}
    count = len(list(data.glob("train/*/*")))
    loaders = fa.ImageDataLoaders.from_folder(
        data, **splits, bs=min(32, count // 4), item_tfms=fa.Resize(224, "squish")
    )
    learner = fa.vision_learner(loaders, "convnext_tiny.fb_in22k", path=out)
    learner.model.to(memory_format=torch.channels_last)

    class NoValidation(fa.Callback):
        """The test images stand in fastai's validation slot, and are scored once, at the end."""

        def before_validate(self) -> None:
            raise fa.CancelValidException

    fast = torch.autocast("cpu", DTYPE, enabled=torch.float32 != DTYPE, cache_enabled=False)
    with fast, learner.no_bar():
        learner.fine_tune(4, cbs=[NoValidation()])
        probs, truth = learner.get_preds()
    return truth.numpy(), probs.argmax(1).numpy()


if __name__ == "__main__":
    hardware.keep_freed_memory()
    peer, data, out = sys.argv[1:]
    truth, guesses = {"dinov2": dinov2, "fastai": fastai}[peer](Path(data), Path(out))
    print(f"Mean per class: {100 * balanced_accuracy_score(truth, guesses):.2f}")
