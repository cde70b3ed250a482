"""Tries one image on a model before training, so that an impossible input size fails at once."""

import torch
from torch import Tensor, nn

from timm_sattn import hardware
from timm_sattn.errors import SattnError, first_line
from timm_sattn.training.recipe import FullRecipe
from timm_sattn.training.step import precision_of


def rehearse(model: nn.Module, recipe: FullRecipe, images: int, device: torch.device) -> None:
    """On a CPU, it also adds up what a batch keeps for its backward pass, without keeping it.

    A GPU says when it is full, where a CPU's process is killed or swaps for hours.
    """
    _, height, width = recipe.input_size
    # A probe keeps nothing, and one image's worth is about what its small batches pass through.
    batch = 1 if recipe.sattn.probe == "only" else max(2, min(recipe.batch_size, images))
    scale = batch * precision_of(recipe, device).itemsize / 4
    free = hardware.free_memory()
    weights = {tensor.untyped_storage().data_ptr() for tensor in model.state_dict().values()}
    kept = 0

    def count(tensor: Tensor) -> None:
        nonlocal kept
        if not hasattr(tensor, "counted") and tensor.untyped_storage().data_ptr() not in weights:
            tensor.counted = True  # type: ignore[attr-defined]
            kept += tensor.nbytes
        if kept * scale > free:
            raise MemoryError

    watch = device.type == "cpu" and not recipe.grad_checkpointing
    try:
        with torch.set_grad_enabled(watch), torch.autograd.graph.saved_tensors_hooks(count, id):  # type: ignore[arg-type]
            model.eval()(torch.zeros(1, *recipe.input_size))
    except (MemoryError, RuntimeError, AssertionError, ValueError) as error:
        if hardware.is_out_of_memory(error):
            raise SattnError(
                f"A batch of {batch} at {height} x {width} px needs more than the "
                f"{free / 2**30:.1f} GiB of memory that is free. Lower --img-size or --batch-size."
            ) from error
        raise SattnError(
            f"{recipe.model} cannot take inputs of {height} x {width} px ({first_line(error)}). "
            "Choose another --img-size."
        ) from error
