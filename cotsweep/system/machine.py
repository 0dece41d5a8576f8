"""What this machine has, found without importing torch or Ray."""

import functools
import os
import platform
import shutil
import subprocess
from pathlib import Path


def cache_path() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cotsweep")


def cache_folder() -> Path:
    cache_path().mkdir(parents=True, exist_ok=True)
    return cache_path()


@functools.cache
def _cpu_info(key: str) -> str:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return ""
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(key)), "")


def processor_name() -> str:
    return _cpu_info("model name") or platform.processor() or platform.machine()


def processor_features() -> str:
    return _cpu_info("flags") or _cpu_info("Features") or platform.platform()


def has_bf16() -> bool:
    return "bf16" in processor_features()


def cores() -> int:
    """The cores that this process may use, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(count or 1, int(quota) // int(period)))
    except (OSError, ValueError):
        return count or 1


@functools.cache
def gpu_memory() -> tuple[int, ...]:
    """Bytes of memory on each visible NVIDIA card."""
    if not shutil.which("nvidia-smi"):
        return ()
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, check=True, timeout=20)
        cards = tuple(int(mebibytes) * 2**20 for mebibytes in answer.stdout.split())
    except (OSError, ValueError, subprocess.SubprocessError):
        return ()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return cards
    return cards[: len([name for name in visible.split(",") if name not in ("", "-1")])]
