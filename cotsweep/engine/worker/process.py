"""Readies a process for training, and says what it ran on."""

import ctypes
import functools
import json
import platform
from importlib import metadata

import torch

from cotsweep.engine.progress import Placement
from cotsweep.system import machine

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def prepare(placement: Placement) -> torch.device:
    torch.set_num_threads(placement.threads)
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # Keep freed activations in the heap: mapping them afresh at every step is slow.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(M_TRIM_THRESHOLD, 2**29)
    if placement.gpus and torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("cpu")


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda: {torch.cuda.get_device_name(device)}"
    return f"cpu: {machine.processor_name()}"


@functools.cache
def library_versions() -> str:
    versions = {
        name: metadata.version(name) for name in ("torch", "transformers", "numpy", "pyarrow")
    }
    return json.dumps({"python": platform.python_version(), **versions})
