"""Writes a model as ONNX, in float32 or in int8."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from timm_sattn.errors import SattnError, first_line
from timm_sattn.extras import from_extra
from timm_sattn.inference.onnx_runtime import INPUT, OUTPUT
from timm_sattn.outputs import ONNX_MARK
from timm_sattn.storage.model_config import ModelConfig

#: The first residual sum, if a graph has one, comes within this many nodes.
_FIRST_BLOCK_NODES = 48
#: Past this, PyTorch moves the weights out into a second file.
MAX_BYTES = 1536 * 2**20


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


def write_onnx(model: nn.Module, config: ModelConfig, file: Path) -> None:
    """One file with a free batch size, and `config` in its metadata."""
    from_extra("onnx", "onnxscript")
    if (size := sum(tensor.nbytes for tensor in model.state_dict().values())) >= MAX_BYTES:
        raise SattnError(
            f"This model has {size / 2**30:.1f} GiB of weights, and one ONNX file takes "
            f"{MAX_BYTES / 2**30:.1f} GiB at most. Use it from PyTorch, or train a smaller one."
        )
    example = torch.zeros(2, *config.preprocessing.input_size)
    try:
        with _quiet():
            program = torch.onnx.export(
                # Channels-last strides would leave index arithmetic in the graph.
                deepcopy(model).to(memory_format=torch.contiguous_format),
                (example,),
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise SattnError(f"PyTorch cannot export this model ({first_line(error)}).") from error
    assert program is not None
    _name_global_pools(program.model.graph)
    from_extra("onnx", "onnx_ir.passes.common").RemoveUnusedNodesPass()(program.model)
    # The exporter notes each node's stack trace, with the paths of this machine.
    from_extra("onnx", "onnx_ir.passes.common").ClearMetadataAndDocStringPass()(program.model)
    program.model.metadata_props[ONNX_MARK] = json.dumps(config.as_dict())
    program.save(file, external_data=False)


def _name_global_pools(graph: Any) -> None:
    """ONNX Runtime keeps its blocked layout through a global pool, but not through a mean."""
    for node in graph:
        if node.op_type == "ReduceMean" and node.attributes.get_int("keepdims", 1):
            source, axes = node.inputs[0], node.inputs[-1].const_value
            is_map = source.shape is not None and len(source.shape) == 4
            if is_map and axes is not None and set(axes.numpy() % 4) == {2, 3}:
                node.op_type = "GlobalAveragePool"
                node.attributes.clear()
                node.resize_inputs(1)


class _Batches:
    def __init__(self, images: Tensor) -> None:
        self.feeds = ({INPUT: batch.contiguous().numpy()} for batch in images.split(4))

    def get_next(self) -> dict | None:
        return next(self.feeds, None)


def quantize(source: Path, file: Path, images: Tensor) -> None:
    """Static int8, calibrated on the model's own input.

    A range is the mean of those of small batches, since the few largest activations would
    otherwise set it. Weights keep 7 bits, since 8 overflow on processors without VNNI.
    """
    tools = from_extra("onnx", "onnxruntime.quantization")
    scope, options = _scope(from_extra("onnx", "onnx").load(source).graph)
    with _quiet():
        tools.quantize_static(
            source,
            file,
            _Batches(images),
            per_channel=True,
            reduce_range=True,
            activation_type=tools.QuantType.QUInt8,
            extra_options={"CalibMovingAverage": True} | options,
            **scope,
        )


def _scope(graph: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The quantiser's arguments, and its extra options, that say which nodes it may round."""
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    products = sum(node.op_type == "MatMul" and node.input[1] in shapes for node in graph.node)
    convs = [node for node in graph.node if node.op_type == "Conv"]
    # A ConvNeXt's or a transformer's residual stream has a few huge channels, and 8 bits would
    # round the rest to nothing. Only what goes into a linear layer can bear them.
    if products > len(convs):
        linear = ["MatMul", "Gemm"]
        options = {"OpTypesToExcludeOutputQuantization": linear, "MatMulConstBOnly": True}
        return {"op_types_to_quantize": linear}, options
    # The small ConvNeXts write their linear layers as 1 x 1 convolutions.
    pointwise = [node.name for node in convs if shapes.get(node.input[1], [])[2:] == [1, 1]]
    if 0 < len(pointwise) <= 2 * sum(node.op_type == "LayerNormalization" for node in graph.node):
        return {"nodes_to_quantize": pointwise}, {}
    # The stem and the first block cause over half of the error, and stay in float.
    first = graph.node[:_FIRST_BLOCK_NODES]
    end = next((at for at, node in enumerate(first) if node.op_type == "Add"), 0)
    return {"nodes_to_exclude": [node.name for node in first[: end + 2]]}, {}
