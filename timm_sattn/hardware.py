"""What this machine can do: its device, its fastest safe precision, its cores."""

import ctypes
import os
import platform
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

import psutil
import torch

from timm_sattn.errors import SattnError, first_line

# The flags belong to the whole process, so threads take turns with them.
_FLAGS = threading.RLock()


def pick_device(name: str | None = None) -> torch.device:
    """The named device, or else this process's accelerator, or else the CPU. MPS must be named."""
    found = torch.accelerator.current_accelerator(check_available=True)
    kind = found.type if found and found.type != "mps" else "cpu"
    name = name or kind
    try:
        device = torch.device(
            f"{name}:{os.environ.get('LOCAL_RANK', 0)}" if name == kind != "cpu" else name
        )
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise SattnError(
            f"Cannot use the device '{name}' ({first_line(error)}). Try --device cpu."
        ) from error
    return device


def training_dtype(device: torch.device) -> torch.dtype:
    """A 16-bit type where the hardware has one. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    return torch.float32


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """A GPU would otherwise round float32 convolutions, and disagree with a CPU."""
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(_FLAGS)
            stack.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
        yield


def can_compile(device: torch.device) -> bool:
    """`torch.compile` on a GPU needs Triton, which in turn needs a C compiler."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (7, 0):
        return False
    return bool(find_spec("triton")) and any(map(shutil.which, ("gcc", "clang")))


def cores() -> int:
    """This process's share of the cores that it may run on."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (allowed or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def free_memory() -> int:
    """Bytes that this process can still take, within its own limit and its container's."""
    process, limits = psutil.Process(), [psutil.virtual_memory().available]
    used = process.memory_info()
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(cap - used.vms)
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (text := container.read_text().strip()).isdecimal():
        limits.append(int(text) - used.rss)
    return min(limits)


def is_out_of_memory(error: BaseException) -> bool:
    kinds = (MemoryError, torch.OutOfMemoryError)
    return isinstance(error, kinds) or "can't allocate memory" in str(error)


def keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the system, only to fault it in again.

    That costs a tenth of a CPU's time. It holds for the whole process, so only the command does it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, 2**31 - 1)


def describe(device: torch.device) -> str:
    """The hardware behind a figure, such as 'AMD EPYC, 2 cores, AVX512 with bf16'."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return device.type
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    bf16 = " with bf16" if training_dtype(device) == torch.bfloat16 else ""
    vectors = torch.backends.cpu.get_cpu_capability()
    return f"{next(names, platform.machine())}, {cores()} cores, {vectors}{bf16}"
