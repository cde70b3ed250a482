"""Runs gated blocks with their ends fused, within a training step alone.

Outside it a model keeps its plain formula, which hooks, TorchScript and FX can follow.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from timm_sattn.models.families import GatedBlock
from timm_sattn.models.gating import gated_blocks

End = Callable[[GatedBlock, Tensor, Tensor], Tensor]


def _plain_end(block: GatedBlock, branch: Tensor, shortcut: Tensor) -> Tensor:
    return block.end(branch, shortcut)


def _compiled_end() -> End:
    # One version for each shape and gate, of which a study has more than the default allows.
    roomy = torch.compiler.config.patch(recompile_limit=64)  # type: ignore[attr-defined]
    return roomy(torch.compile(_plain_end, dynamic=False))


def _fused_end(block: GatedBlock, branch: Tensor, shortcut: Tensor) -> Tensor:
    return block.fused_end(branch, shortcut) if block.se.scalings() else block.end(branch, shortcut)


def _forward(block: GatedBlock, end: End, x: Tensor) -> Tensor:
    return end(block, *block.paths(x))


class FusedBlocks:
    def __init__(self, model: nn.Module, compiled: bool) -> None:
        """Blocks of one shape share a compiled end, so compiling is brief."""
        self.blocks = [block for _, block in gated_blocks(model)]
        self.end: End = _compiled_end() if compiled else _fused_end

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with ExitStack() as stack:
            for block in self.blocks:
                block.forward = partial(_forward, block, self.end)
                stack.callback(delattr, block, "forward")
            yield
