"""Runs an exported file. Its labels and preprocessing travel in its metadata."""

import json
from pathlib import Path

import torch
from torch import Tensor

from timm_sattn import hardware
from timm_sattn.errors import SattnError, first_line
from timm_sattn.extras import from_extra
from timm_sattn.inference.classifier import Classifier
from timm_sattn.outputs import ONNX_MARK
from timm_sattn.storage.model_config import ModelConfig

INPUT, OUTPUT = "images", "logits"


def record_beside(file: Path) -> Path:
    """The record of images stays out of the file, which gets handed on."""
    return file.with_name(f"{file.name}.seen")


def open_onnx(file: Path) -> Classifier:
    runtime = from_extra("onnx", "onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = min(hardware.cores(), torch.get_num_threads())
    # Idle threads that spin would take the cores from the decoding workers.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        session = runtime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise SattnError(f"Cannot open {file} ({first_line(error)}).") from error
    metadata = session.get_modelmeta().custom_metadata_map
    if ONNX_MARK not in metadata:
        raise SattnError(
            f"{file} has no labels or preprocessing. Make it with 'timm-sattn export'."
        )

    def forward(images: Tensor) -> Tensor:
        return torch.from_numpy(session.run(None, {INPUT: images.contiguous().numpy()})[0])

    config = ModelConfig.read(json.loads(metadata[ONNX_MARK]), file)
    return Classifier(forward, config, torch.device("cpu"), record_beside(file))
