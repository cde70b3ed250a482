"""Other ways to run some modules, with the same values, for a CPU's training step alone.

Outside it a model keeps its plain formulas, which hooks, `torch.export` and FX can follow.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from timm_sattn.models.families import GatedBlock
from timm_sattn.models.gating import gated_blocks
from timm_sattn.models.low_rank import is_cheaper_unmerged, unmerged_forward
from timm_sattn.training.small_maps import depthwise_forward, is_plain_depthwise

Forwards = dict[nn.Module, Callable[[Tensor], Tensor]]


def fast_forwards(model: nn.Module, dtype: torch.dtype) -> Forwards:
    forwards: Forwards = {
        block: partial(_fused, block) for _, block in gated_blocks(model) if block.se.scalings()
    }
    for layer in model.modules() if dtype == torch.float32 else ():
        if is_cheaper_unmerged(layer):
            forwards[layer] = partial(unmerged_forward, layer)
        elif is_plain_depthwise(layer) and layer.weight.requires_grad:
            forwards[layer] = partial(depthwise_forward, layer)
    return forwards


def _fused(block: GatedBlock, x: Tensor) -> Tensor:
    return block.fused_end(*block.paths(x))


@contextmanager
def using(forwards: Forwards) -> Iterator[None]:
    with ExitStack() as stack:
        for module, forward in forwards.items():
            module.forward = forward
            stack.callback(delattr, module, "forward")
        yield
