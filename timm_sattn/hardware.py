"""What this machine can do: its device, its fastest safe precision, its cores."""

import ctypes
import os
import platform
import shutil
from pathlib import Path

import psutil
import torch
from torch.utils._triton import has_triton

from timm_sattn.errors import SattnError, first_line


def pick_device(name: str | None = None) -> torch.device:
    """The named device, or else this process's GPU, or else the CPU."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name)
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
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def can_compile(device: torch.device) -> bool:
    """`torch.compile` on a GPU needs Triton, which in turn needs a C compiler."""
    return device.type == "cuda" and has_triton() and any(map(shutil.which, ("gcc", "clang")))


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
