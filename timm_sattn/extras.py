"""Imports a package that only an extra installs."""

from importlib import import_module
from types import ModuleType

from timm_sattn.errors import SattnError

#: Each extra, with what needs it and its packages.
_EXTRAS = {
    "onnx": ("ONNX", "onnx onnxruntime onnxscript"),
    "parquet": ("Parquet", "pyarrow"),
    "datasets": ("A data set on the Hub", "datasets"),
    "tensorboard": ("--log tensorboard", "tensorboard"),
    "wandb": ("--log wandb", "wandb"),
}


def from_extra(extra: str, module: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        what, packages = _EXTRAS[extra]
        raise SattnError(f"{what} needs the extra '{extra}': pip install {packages}.") from error
