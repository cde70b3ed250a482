"""Attention networks for timm. Importing this package registers them."""

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from timm_sattn.errors import SattnError

if TYPE_CHECKING:
    from timm_sattn import models
    from timm_sattn.models.gating import add_gates as add_gates
    from timm_sattn.workflows.audit import audit as audit
    from timm_sattn.workflows.compare import compare as compare
    from timm_sattn.workflows.convert import convert as convert
    from timm_sattn.workflows.embed import embed as embed
    from timm_sattn.workflows.evaluate import evaluate as eval  # noqa: F401
    from timm_sattn.workflows.evaluate import evaluate as evaluate
    from timm_sattn.workflows.explain import explain as explain
    from timm_sattn.workflows.export import export as export
    from timm_sattn.workflows.load import load as load
    from timm_sattn.workflows.predict import predict as predict
    from timm_sattn.workflows.prepare import prepare as prepare
    from timm_sattn.workflows.publish import publish as publish
    from timm_sattn.workflows.publish import zoo_publish as zoo_publish
    from timm_sattn.workflows.train import train as train
    from timm_sattn.workflows.zoo import zoo_list as zoo_list
    from timm_sattn.workflows.zoo import zoo_pack as zoo_pack

__version__ = "0.1.0"

# Imported on first use, so that registering the models stays cheap.
_WORKFLOWS = {
    "audit": "audit",
    "compare": "compare",
    "convert": "convert",
    "embed": "embed",
    "evaluate": "evaluate",
    "explain": "explain",
    "export": "export",
    "load": "load",
    "predict": "predict",
    "prepare": "prepare",
    "publish": "publish",
    "train": "train",
    "zoo_list": "zoo",
    "zoo_pack": "zoo",
    "zoo_publish": "publish",
}

__all__ = ["SattnError", "add_gates", "models", *_WORKFLOWS]


def _is_the_command() -> bool:
    """Its workflows import the models themselves, so `--help` need not wait for torch."""
    program = Path(sys.argv[0]).name.removesuffix(".exe") if sys.argv else ""
    return program == "timm-sattn" or (
        program == "-m" and sys.orig_argv[-len(sys.argv)] == __name__
    )


if not _is_the_command():
    add_gates = import_module("timm_sattn.models.gating").add_gates  # Registers the models too.


def __getattr__(name: str) -> Any:
    function = "evaluate" if name == "eval" else name
    if function not in _WORKFLOWS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"timm_sattn.workflows.{_WORKFLOWS[function]}"), function)


def __dir__() -> list[str]:
    return sorted({*globals(), *_WORKFLOWS})
