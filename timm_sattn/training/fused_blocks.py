"""Runs gated blocks with their ends fused, within a training step alone.

Outside it a model keeps its plain formula, which hooks, TorchScript and FX can follow.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from torch import Tensor, nn

from timm_sattn.models.families import GatedBlock
from timm_sattn.models.gating import gated_blocks


def fusable_blocks(model: nn.Module) -> list[GatedBlock]:
    return [block for _, block in gated_blocks(model) if block.se.scalings()]


def _forward(block: GatedBlock, x: Tensor) -> Tensor:
    return block.fused_end(*block.paths(x))


@contextmanager
def fused(blocks: Sequence[GatedBlock]) -> Iterator[None]:
    with ExitStack() as stack:
        for block in blocks:
            block.forward = partial(_forward, block)
            stack.callback(delattr, block, "forward")
        yield
