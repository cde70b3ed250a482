"""The delta format: what a low-rank run trained, rounded to a few megabytes of safetensors.

A matrix in a block is int8 with one scale a row. All else is float16, except for running
variances, which span more orders of magnitude than float16 has.
"""

import hashlib
import json

import safetensors.torch
import torch

from timm_sattn.errors import SattnError
from timm_sattn.models.low_rank import LEFT, StateDict, is_base, join_state
from timm_sattn.versions import check_format

FORMAT = 1
_VERSION, _SCALE = "timm_sattn_delta", ".scale"


def _scale_axis(key: str) -> int:
    """Factors get one scale for each of their `rank` directions."""
    return 0 if key.endswith(LEFT) else 1


def pack_delta(trained: StateDict) -> bytes:
    packed = {}
    for key, value in trained.items():
        if key.startswith(("layer", "stages")) and value.ndim == 2:
            scale = value.abs().amax(_scale_axis(key), keepdim=True).clamp_min(1e-12) / 127
            packed[key], packed[key + _SCALE] = (value / scale).round().to(torch.int8), scale
        elif value.is_floating_point() and not key.endswith("running_var"):
            packed[key] = value.half()
        else:
            packed[key] = value
    packed = {key: value.contiguous() for key, value in packed.items()}
    return safetensors.torch.save(packed, {_VERSION: str(FORMAT)})


def apply_delta(backbone: StateDict, delta: bytes) -> StateDict:
    """The fine-tuned model's ordinary float32 state dict."""
    header = json.loads(delta[8 : 8 + int.from_bytes(delta[:8], "little")])
    check_format({"format": header["__metadata__"][_VERSION]}, "This delta", FORMAT)
    packed = safetensors.torch.load(delta)
    trained = {}
    for key, value in packed.items():
        if value.dtype == torch.int8:
            trained[key] = value * packed[key + _SCALE]
        elif not key.endswith(_SCALE):
            trained[key] = value.float() if value.is_floating_point() else value
    return join_state(backbone, trained)


def backbone_checksum(state: StateDict) -> str:
    """SHA-256 of the weights that a delta builds on, whichever file they came from."""
    digest = hashlib.sha256()
    for key in sorted(filter(is_base, state)):
        digest.update(state[key].detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()


def check_checksum(what: str, found: str, expected: str, remedy: str) -> None:
    if found != expected:
        raise SattnError(f"{what} has the checksum {found[:12]}, not {expected[:12]}. {remedy}")
