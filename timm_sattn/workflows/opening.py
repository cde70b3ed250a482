"""Opens what a user gives as MODEL, ready to run."""

from pathlib import Path

from timm_sattn import hardware
from timm_sattn.inference.classifier import Classifier
from timm_sattn.inference.onnx_runtime import open_onnx
from timm_sattn.storage.model_folder import load_model


def open_classifier(model: str | Path, device: str | None = None) -> Classifier:
    """An `.onnx` file runs in ONNX Runtime on the CPU; anything else, folded, in PyTorch."""
    if str(model).lower().endswith(".onnx"):
        return open_onnx(Path(model).expanduser())
    loaded = load_model(model)
    return Classifier.of(loaded.module, loaded.config, hardware.pick_device(device), inplace=True)
