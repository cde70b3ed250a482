"""One model in each of the runtimes that users deploy with."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from timm_sattn import hardware

Forward = Callable[[Tensor], object]


def compiled(model: nn.Module) -> Forward:
    """Freezing lets the compiler fuse every BatchNorm, in plain models too."""
    torch._dynamo.config.recompile_limit = 64
    torch._inductor.config.freezing = True
    gpu = next(model.parameters()).is_cuda
    return torch.compile(model, dynamic=False, mode="reduce-overhead" if gpu else None)


def onnx_runtime(file: Path) -> Forward:
    from timm_sattn.inference.onnx_runtime import open_onnx

    return open_onnx(file).forward


def openvino(file: Path) -> Forward:
    """In float32, like the others: left alone, it would pick bfloat16 where it can."""
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": hardware.cores()}
    network = openvino.Core().compile_model(file, "CPU", settings)
    return lambda images: network(images.numpy())


FILE_RUNTIMES = {"onnxruntime": onnx_runtime, "openvino": openvino}
