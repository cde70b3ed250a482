"""One training step, made as fast as the device allows."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from timm.optim import create_optimizer_v2
from timm.utils import ModelEmaV3
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from timm_sattn import hardware
from timm_sattn.console import note
from timm_sattn.models.families import FAMILIES
from timm_sattn.tasks.task import Task
from timm_sattn.training.fast_forwards import fast_forwards, using
from timm_sattn.training.objective import Objective
from timm_sattn.training.optimisers import can_fuse, follows_gradient, scale_gate_rates
from timm_sattn.training.processes import Processes
from timm_sattn.training.recipe import Recipe
from timm_sattn.training.small_maps import SmallMapsAsProducts


class _Replay:
    """A CUDA graph of a function. Launching a ResNet's kernels takes longer than running them."""

    def __init__(self, function: Callable[..., Tensor], *inputs: Tensor) -> None:
        self.inputs = [tensor.clone() for tensor in inputs]
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function(*self.inputs)  # Compiles and picks kernels, which a capture cannot do.
        torch.cuda.current_stream().wait_stream(stream)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.output = function(*self.inputs)

    def __call__(self, *inputs: Tensor) -> Tensor:
        for static, tensor in zip(self.inputs, inputs, strict=True):
            static.copy_(tensor)
        self.graph.replay()
        return self.output


class Stepper:
    """Owns the optimiser, and how the model runs: device, layout, precision, processes."""

    def __init__(
        self,
        model: nn.Module,
        recipe: Recipe,
        task: Task,
        processes: Processes,
        teacher: Callable[[Tensor], Tensor] | None = None,
        frequencies: Tensor | None = None,
    ) -> None:
        self.recipe, self.device = recipe, processes.device
        self.layout = torch.channels_last if recipe.channels_last else torch.contiguous_format
        self.model = model.to(self.device, memory_format=self.layout)  # type: ignore[call-overload]
        self.dtype = precision_of(recipe, self.device)
        self.scaler = torch.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        # If float16 skips its first step, fused SGD starts from uninitialised momentum.
        fused = can_fuse(recipe.opt) and not (
            follows_gradient(recipe.opt) and self.scaler.is_enabled()
        )
        speed: dict[str, Any] = {"fused": True} if fused else {}
        self.optimizer = create_optimizer_v2(
            model,
            recipe.opt,
            recipe.lr,
            recipe.weight_decay,
            recipe.momentum,
            layer_decay=recipe.layer_decay,
            **speed,
        )
        if recipe.sattn.gate_lr:
            scale_gate_rates(self.optimizer, model, recipe.sattn.gate_lr)
        if recipe.sched == "none":  # timm leaves layer decay to the scheduler.
            for group in self.optimizer.param_groups:
                group["lr"] *= group.get("lr_scale", 1)
        self.ema = (
            ModelEmaV3(model, recipe.model_ema_decay)
            if recipe.model_ema_decay and recipe.model_ema
            else None
        )
        self.parts = recipe.grad_accum_steps or 1
        objective: nn.Module = Objective(model, task, recipe, teacher, frequencies)
        if processes.count > 1:
            objective = DistributedDataParallel(objective)
        self.objective: Callable[[Tensor, Tensor], Tensor] = objective
        if recipe.torchcompile and hardware.can_compile(self.device):
            self.objective = torch.compile(objective, dynamic=False)
        elif recipe.torchcompile:
            note("Not compiling: that needs a compiler, Python's headers and, on a GPU, Triton.")
        eager_on_cpu = self.device.type == "cpu" and not (
            recipe.torchcompile or recipe.grad_checkpointing
        )
        self._forwards = fast_forwards(model, self.dtype) if eager_on_cpu else {}
        self.replays = (
            self.device.type == "cuda"
            and processes.count == 1
            and any(f.replayable and isinstance(model, f.network) for f in FAMILIES)
            and not (recipe.grad_checkpointing or teacher or self.parts > 1)
        )
        self._products = eager_on_cpu and self.dtype == torch.bfloat16 and recipe.channels_last
        self._replay: _Replay | None = None

    @property
    def kept(self) -> nn.Module:
        """The model that is validated and kept: the moving average, if there is one."""
        return self.ema.module if self.ema else self.model

    def autocast(self) -> torch.autocast:
        enabled = self.dtype != torch.float32
        dtype = self.dtype if enabled else None
        return torch.autocast(self.device.type, dtype, enabled, cache_enabled=False)

    def step(self, images: Tensor, targets: Tensor) -> Tensor:
        """Learn from one batch. Returns its loss, without waiting for the device."""
        images = images.contiguous(memory_format=self.layout)
        if self.replays and not self._replay:
            self._replay = _Replay(self._backward, images, targets)
        loss = (self._replay or self._backward)(images, targets)
        if self.recipe.clip_grad:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.clip_grad)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if self.ema:
            self.ema.update(self.model)
        return loss

    def _backward(self, images: Tensor, targets: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        total, parts = images.new_zeros(()), max(1, min(self.parts, len(images) // 2))
        for part, shares in zip(
            images.tensor_split(parts), targets.tensor_split(parts), strict=True
        ):
            products = SmallMapsAsProducts() if self._products else nullcontext()
            with self.autocast(), using(self._forwards), products:
                loss = self.objective(part, shares) * (len(part) / len(images))
            self.scaler.scale(loss).backward()
            total += loss.detach()
        return total


def precision_of(recipe: Recipe, device: torch.device) -> torch.dtype:
    if recipe.amp is False:
        return torch.float32
    # A GPU without bfloat16, such as a T4, would emulate it slowly, and has float16 instead.
    if recipe.amp_dtype == "float16" or (recipe.amp_dtype and device.type != "cuda"):
        return getattr(torch, recipe.amp_dtype)
    return hardware.training_dtype(device)
