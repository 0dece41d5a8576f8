"""Builds the C++ files beside this one with the system's compiler, and calls them."""

import contextlib
import ctypes
import functools
import hashlib
import logging
import operator
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cotsweep.system.machine import cache_folder, processor_features

log = logging.getLogger(__name__)
FLAGS = ["-O3", "-march=native", "-std=c++17", "-ffp-contract=fast", "-shared", "-fPIC"]
DTYPES = {
    "bf16": torch.bfloat16,
    "double": torch.float64,
    "float": torch.float32,
    "int64_t": torch.int64,
}


class Parameter(NamedTuple):
    """Of a C function: a number (no stars), a tensor (one) or a list of tensors (two)."""

    name: str
    kind: str
    stars: int


@functools.cache
def library(name: str, **constants: int) -> ctypes.CDLL | None:
    """`name`.cpp, built once a machine and shared by all trials; None, with a note, on failure."""
    source = Path(__file__).with_name(f"{name}.cpp")
    defines = [f"-D{constant}={value}" for constant, value in constants.items()]
    command = [os.environ.get("CXX", "c++"), *FLAGS, *defines]
    if "avx512f" in processor_features():
        command.append("-mprefer-vector-width=512")
    texts = [file.read_text() for file in (source, *sorted(source.parent.glob("*.h")))]
    key = repr((command, processor_features(), texts))
    path = None
    try:
        path = cache_folder() / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.so"
        if not path.exists():
            _compile([*command, str(source)], path)
        built = ctypes.CDLL(str(path))
    except (OSError, subprocess.CalledProcessError) as error:
        note = "cannot build %s with '%s', so torch's slower code is used (%s)"
        log.warning(note, source.name, command[0], _explain(error, command, path))
        return None
    for function, declared in re.findall(r'extern "C" void (\w+)\(([^)]*)\)', texts[0]):
        getattr(built, function).parameters = [_parameter(text) for text in declared.split(",")]
    return built


def _compile(command: list[str], path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        built = Path(scratch, path.name)
        subprocess.run([*command, "-o", str(built)], check=True, capture_output=True)
        built.replace(path)


def _explain(error: Exception, command: list[str], path: Path | None) -> str:
    """Writes the log, and says where it is. Where it cannot be written, gives the error itself."""
    if path is not None:
        said = getattr(error, "stderr", b"").decode(errors="replace")
        with contextlib.suppress(OSError):
            path.with_suffix(".log").write_text(f"{shlex.join(command)}\n{error}\n{said}", "utf-8")
            return f"the compiler's log is {path.with_suffix('.log')}"
    return str(error)


def _parameter(declaration: str) -> Parameter:
    kind, *_, name = (word for word in re.findall(r"\w+", declaration) if word != "const")
    return Parameter(name, kind, declaration.count("*"))


def _address(tensor: Any, parameter: Parameter) -> int:
    dtype = DTYPES[parameter.kind]
    if not isinstance(tensor, Tensor):
        found = type(tensor).__name__
    elif tensor.dtype != dtype or not tensor.is_cpu:
        found = f"{tensor.dtype} on {tensor.device}"
    elif tensor.layout != torch.strided or not tensor.is_contiguous():
        found = "one with another layout"
    else:
        return tensor.data_ptr()
    raise TypeError(f"`{parameter.name}` must be a contiguous CPU tensor of {dtype}, not {found}")


def _convert(argument: Any, parameter: Parameter) -> Any:
    if parameter.stars == 2:
        if not isinstance(argument, list | tuple):
            raise TypeError(f"`{parameter.name}` must be a list of tensors")
        return (ctypes.c_void_p * len(argument))(*(_address(one, parameter) for one in argument))
    if parameter.stars == 1:
        return ctypes.c_void_p(None if argument is None else _address(argument, parameter))
    if parameter.kind == "long":
        return ctypes.c_long(operator.index(argument))
    return {"float": ctypes.c_float, "double": ctypes.c_double}[parameter.kind](argument)


def call(function: Any, *arguments: Tensor | Sequence[Tensor] | float | None) -> None:
    """Checks the arguments against the C declaration. None goes as a null pointer."""
    if len(arguments) != len(function.parameters):
        raise TypeError(
            f"{function.__name__} takes {len(function.parameters)} arguments, not {len(arguments)}"
        )
    function(*map(_convert, arguments, function.parameters))
