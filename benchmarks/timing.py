"""Times contenders side by side: in turn, round after round, so that drift hits all alike."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import timm
import torch

from timm_sattn import hardware

SATTN = [sys.executable, "-m", "timm_sattn"]
RIVAL = [sys.executable, Path(__file__).with_name("forking.py")]
#: What `hardware.keep_freed_memory` does for our command, for a rival's process.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}


def print_machine(device: torch.device) -> None:
    print(f"{hardware.describe(device)}; torch {torch.__version__}, timm {timm.__version__}")


def interleave(
    contenders: Mapping[str, Callable[[], object]], rounds: int, warm_up: int = 2
) -> dict[str, float]:
    """Each contender's median seconds."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(warm_up + rounds):
        for name, work in contenders.items():
            started = time.perf_counter()
            work()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(seconds[warm_up:]) for name, seconds in times.items()}


def report(title: str, seconds: Mapping[str, float]) -> None:
    """Each time, and its ratio to the first contender's."""
    base = next(iter(seconds.values()))
    cells = (f"{name} {1000 * s:.1f} ms ({s / base:.2f})" for name, s in seconds.items())
    print(f"{title}: {', '.join(cells)}", flush=True)


def process(*words: object) -> Callable[[], object]:
    """A command as a contender."""
    env = os.environ | ALLOCATOR
    return lambda: subprocess.run([*map(str, words)], check=True, capture_output=True, env=env)
