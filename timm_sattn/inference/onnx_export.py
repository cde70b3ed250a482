"""Writes a model as ONNX, in float32 or in int8."""

import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from timm_sattn.errors import SattnError, first_line
from timm_sattn.inference.onnx_runtime import CONFIG_KEY, INPUT, OUTPUT, onnx_module
from timm_sattn.storage.model_config import Config


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and the quantiser chatter about things that users cannot act on."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def write_onnx(model: nn.Module, config: Config, file: Path) -> None:
    """One file with a free batch size, and `config` in its metadata."""
    onnx_module("onnxscript")
    example = torch.zeros(2, *config["pretrained_cfg"]["input_size"])
    try:
        with _quiet():
            program = torch.onnx.export(
                model,
                (example,),
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise SattnError(f"PyTorch cannot export this model ({first_line(error)}).") from error
    assert program is not None
    # The exporter notes each node's stack trace, with the paths of this machine.
    onnx_module("onnx_ir.passes.common").ClearMetadataAndDocStringPass()(program.model)
    program.model.metadata_props[CONFIG_KEY] = json.dumps(config)
    program.save(file, external_data=False)


class _Batches:
    def __init__(self, batches: Sequence[Tensor]) -> None:
        self.feeds = ({INPUT: batch.contiguous().numpy()} for batch in batches)

    def get_next(self) -> dict | None:
        return next(self.feeds, None)


def quantize(source: Path, file: Path, batches: Sequence[Tensor]) -> None:
    """Static int8, calibrated on batches of the model's own input."""
    tools = onnx_module("onnxruntime.quantization")
    with _quiet():
        tools.quantize_static(source, file, _Batches(batches), per_channel=True)
