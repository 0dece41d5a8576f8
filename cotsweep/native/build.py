"""Builds the C++ files beside this one with the system's compiler, and calls them."""

import ctypes
import functools
import hashlib
import logging
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from torch import Tensor

from cotsweep.system.machine import cache_folder, processor_features

log = logging.getLogger(__name__)
FLAGS = ["-O3", "-march=native", "-std=c++17", "-ffp-contract=fast", "-shared", "-fPIC"]


@functools.cache
def library(name: str, **constants: int) -> ctypes.CDLL | None:
    """`name`.cpp, built once a machine and shared by all trials; None, with a note, on failure."""
    source = Path(__file__).with_name(f"{name}.cpp")
    defines = [f"-D{constant}={value}" for constant, value in constants.items()]
    command = [os.environ.get("CXX", "c++"), *FLAGS, *defines]
    if "avx512f" in processor_features():
        command.append("-mprefer-vector-width=512")
    texts = [file.read_text() for file in (source, source.with_name("simd.h"))]
    key = repr((command, processor_features(), texts))
    try:
        path = cache_folder() / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.so"
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                built = Path(scratch, path.name)
                subprocess.run([*command, source, "-o", built], check=True, capture_output=True)
                built.replace(path)
        return ctypes.CDLL(str(path))
    except (OSError, subprocess.CalledProcessError):
        log.warning("cannot build kernels with '%s', so torch's slower ones are used", command[0])
        return None


def call(function: Any, *arguments: Tensor | int | None) -> None:
    """Contiguous CPU tensors go as pointers, None as a null pointer, and integers as longs."""
    function(
        *(
            ctypes.c_void_p(a.data_ptr()) if isinstance(a, Tensor) else ctypes.c_long(a or 0)
            for a in arguments
        )
    )
