"""What this machine can do: its device, its fastest safe precision, its cores."""

import ctypes
import os
import platform
import re
import shutil
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

import psutil
import torch

from timm_sattn.console import note
from timm_sattn.errors import SattnError, first_line

# The flags belong to the whole process, so threads take turns with them.
_FLAGS = threading.RLock()
_TRY_CPU = " Try --device cpu."


def pick_device(name: str | None = None) -> torch.device:
    """The named device, or else this process's accelerator, or else the CPU. MPS must be named."""
    found = torch.accelerator.current_accelerator(check_available=True)
    kind = found.type if found and found.type != "mps" else "cpu"
    try:
        return _tried(name or kind, kind)
    except SattnError as error:
        if name:
            raise
        note(f"Running on the CPU. {str(error).removesuffix(_TRY_CPU)}")
        return torch.device("cpu")


def _tried(name: str, kind: str) -> torch.device:
    try:
        device = torch.device(
            f"{name}:{os.environ.get('LOCAL_RANK', 0)}" if name == kind != "cpu" else name
        )
        # A GPU that this build has no kernels for can still allocate.
        torch.ones(1, device=device).add_(1).cpu()
    except (RuntimeError, AssertionError) as error:
        raise SattnError(
            f"Cannot use the device '{name}' ({first_line(error)}).{_TRY_CPU}"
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
            # By the newer flags, since reading `allow_tf32` raises once a user has set those.
            for flags in (torch.backends.cudnn.conv, torch.backends.cuda.matmul):  # type: ignore[attr-defined]
                stack.callback(setattr, flags, "fp32_precision", flags.fp32_precision)
                flags.fp32_precision = "ieee"
        yield


def can_compile(device: torch.device) -> bool:
    """`torch.compile` needs a compiler and Python's headers, and on a GPU Triton."""
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return False
    if device.type != "cuda":
        return any(map(shutil.which, (os.environ.get("CXX", "g++"), "clang++", "cl")))
    recent = torch.cuda.get_device_capability(device) >= (7, 0)
    return recent and bool(find_spec("triton")) and any(map(shutil.which, ("gcc", "clang")))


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
    return isinstance(error, kinds) or bool(
        re.search("can't allocate memory|out of memory|ALLOC_FAILED", str(error))
    )


@contextmanager
def enough_memory(remedy: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, SattnError) or not is_out_of_memory(error):
            raise
        raise SattnError(f"The device ran out of memory. {remedy}") from error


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
    count = f"{cores()} core{'s' * (cores() > 1)}"
    return f"{next(names, platform.machine())}, {count}, {vectors}{bf16}"
