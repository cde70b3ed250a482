"""`load`: what a user gives as MODEL, ready to run, and DATA as that model reads it."""

from dataclasses import replace
from pathlib import Path

from timm_sattn import hardware
from timm_sattn.data.options import Data, DataOptions
from timm_sattn.data.scan import Scan
from timm_sattn.data.sources import open_as_before
from timm_sattn.errors import SattnError
from timm_sattn.inference.classifier import Classifier
from timm_sattn.inference.onnx_runtime import open_onnx
from timm_sattn.storage.model_config import ModelConfig
from timm_sattn.storage.model_folder import SEEN, file_of, load_model
from timm_sattn.tasks import SingleLabel


def load(model: str | Path, device: str | None = None) -> Classifier:
    """An `.onnx` file runs in ONNX Runtime on the CPU; anything else, folded, in PyTorch."""
    if str(model).lower().endswith(".onnx"):
        return open_onnx(Path(model).expanduser())
    classifier = Classifier.of(*load_model(model), hardware.pick_device(device), inplace=True)
    return replace(classifier, record=file_of(model, SEEN))


def scan_for(config: ModelConfig, data: Data, skip_bad: bool | None, options: DataOptions) -> Scan:
    provenance = config.timm_sattn
    remembered = provenance.data.options if provenance.data else {}
    dataset = open_as_before(data, remembered | provenance.task.OPTIONS, **options)
    if dataset.task.kind not in (provenance.task.kind, SingleLabel().kind):
        raise SattnError(f"The model is not one for {dataset.task.kind} data. Train one on it.")
    return Scan(dataset, skip_bad, provenance.reading)
