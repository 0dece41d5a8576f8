"""Finds what this machine can do, and the remedy for what it cannot. Torch may be missing."""

import importlib
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from cotsweep.config.settings import ModelConfig, TrainConfig
from cotsweep.models.trial import Trial
from cotsweep.store import Store
from cotsweep.system import machine
from cotsweep.system.lazy import torch

INSTALL = "in cotsweep's folder, run pip install -c constraints.txt ."
COMPILER = "install g++ or clang++, or name one in CXX"
EAGERLY = "install gcc and Python's headers, or try another torch; until then use --no-compile"
LOW_DISK_BYTES = 1e9


class Finding(NamedTuple):
    name: str
    status: Literal["ok", "warning", "problem"]  # with a warning all works, if more slowly
    detail: str
    remedy: str = ""


Findings = Iterator[Finding]


def _output(*command: str) -> str:
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    if ended.returncode:
        said = (ended.stderr.strip() or ended.stdout.strip()).splitlines()
        raise OSError(said[-1] if said else f"exit status {ended.returncode}")
    return ended.stdout.strip()


def _torch() -> Findings:
    module = importlib.import_module("torch")
    build = f"for CUDA {module.version.cuda}" if module.version.cuda else "without CUDA"
    yield Finding("torch", "ok", f"{module.__version__}, built {build}")


def _transformers() -> Findings:
    importlib.import_module("cotsweep.models.chain_model")
    yield Finding("transformers", "ok", sys.modules["transformers"].__version__)


def _driver() -> Findings:
    if not shutil.which("nvidia-smi"):
        yield Finding("driver", "ok", "no NVIDIA driver")
        return
    versions = _output("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    yield Finding("driver", "ok", f"NVIDIA {versions.splitlines()[0]}")


def _cards() -> dict[str, "torch.device"]:
    """One usable card of each kind, by its name."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    order = [name.strip() for name in visible.split(",")] if visible else None
    indices = [order.index(card) if order else int(card) for card in machine.gpu_ids()]
    return {torch.cuda.get_device_name(index): torch.device("cuda", index) for index in indices}


def _card() -> Findings:
    if problem := machine.gpu_problem():
        detail, _, remedy = problem.rpartition("; ")
        yield Finding("card", "problem", detail, remedy)
    if memory := machine.gpu_memory():
        sizes = ", ".join(f"{size / 1e9:.0f} GB" for size in memory)
        yield Finding("card", "ok", f"{', '.join(_cards())} ({sizes})")
    elif not problem:
        processor = f"{machine.processor_name()}, {machine.cores()} cores"
        yield Finding("card", "ok", f"none is visible, so the CPU trains: {processor}")


def _compiler() -> Findings:
    try:
        version = _output(os.environ.get("CXX", "c++"), "--version")
        yield Finding("compiler", "ok", version.partition("\n")[0])
    except OSError as error:
        yield Finding("compiler", "warning", str(error), COMPILER)


def _kernels() -> Findings:
    from cotsweep.native.build import library

    if library("kernels", HEAD=ModelConfig.width // ModelConfig.heads):
        yield Finding("kernels", "ok", "they build and load")
    else:
        remedy = f"{COMPILER}; its log is in {machine.cache_path()}, which must be writable"
        yield Finding("kernels", "warning", "they do not build, so a CPU trains slower", remedy)


def _bf16() -> Findings:
    cards = _cards()
    native = {name: torch.cuda.get_device_capability(card)[0] >= 8 for name, card in cards.items()}
    for name, has in (native or {"the processor": machine.has_bf16()}).items():
        if has:
            yield Finding("bf16", "ok", f"native on {name}")
        elif not cards and machine.has_tile_products():
            yield Finding("bf16", "ok", f"through 16-bit integers on {name}, for GPT-2 alone")
        else:
            yield Finding("bf16", "warning", f"emulated on {name}", "keep train.precision at fp32")


def _compiled_step() -> Findings:
    from cotsweep.training.gradients import check_compiled

    if not (cards := _cards()):
        yield Finding("compiled step", "ok", "not checked, since only a GPU uses it")
    for name, card in cards.items():
        for precision in ("fp32", "bf16"):
            train = TrainConfig(batch=8, examples=20, precision=precision)
            trial = Trial(model=ModelConfig(layers=2, heads=2, width=64), train=train)
            where = f"{precision} on {name}"
            if problem := check_compiled(trial, card):
                yield Finding("compiled step", "warning", f"{where}: {problem}", EAGERLY)
            else:
                yield Finding("compiled step", "ok", f"{where}: it equals the eager one")


def _ray() -> Findings:
    code = "import ray.tune; print(ray.__version__)"
    yield Finding("Ray", "ok", _output(sys.executable, "-P", "-c", code))


def _results(location: str) -> Findings:
    """Tries a write. A folder that is not there yet is not made."""
    store = Store(location)
    files = store.files
    detail = f"{files.label} can be written, and holds {len(store.names('trials')):,} trials"
    if not files.is_local:
        files.write(name := f".doctor-{uuid.uuid4().hex}", b"")
        files.delete(name)
        yield Finding("results", "ok", detail)
        return
    folder = next(path for path in [Path(files.root), *Path(files.root).parents] if path.exists())
    with tempfile.TemporaryFile(dir=folder):
        free = shutil.disk_usage(folder).free
    detail += f"; {free / 1e9:,.1f} GB are free"
    if free < LOW_DISK_BYTES:
        yield Finding("results", "warning", detail, "free some space, as with 'cotsweep prune'")
    else:
        yield Finding("results", "ok", detail)


def _guarded(name: str, check: Callable[[], Findings], remedy: str) -> Findings:
    try:
        yield from check()
    except Exception as error:  # a broken install can raise anything
        yield Finding(name, "problem", " ".join(str(error).split())[:300] or repr(error), remedy)


def examine(results: str) -> Findings:
    """Yields each finding as it is made. Without torch, the checks that need it are left out."""
    libraries = [*_guarded("torch", _torch, INSTALL)]
    if has_torch := libraries[0].status == "ok":
        libraries += _guarded("transformers", _transformers, INSTALL)
    yield from libraries
    can_train = all(finding.status == "ok" for finding in libraries)
    driver, folder = "repair the NVIDIA driver, or reboot", "check its name and your rights to it"
    for name, possible, check, remedy in (
        ("driver", True, _driver, driver),
        ("card", has_torch, _card, driver),
        ("compiler", True, _compiler, COMPILER),
        ("kernels", has_torch, _kernels, COMPILER),
        ("bf16", has_torch, _bf16, driver),
        ("compiled step", can_train, _compiled_step, "free the card if it is busy, or reboot"),
        ("Ray", True, _ray, f"{INSTALL}; or do without it, with --runner local"),
        ("results", True, partial(_results, results), f"{folder}, or name another with --results"),
    ):
        if possible:
            yield from _guarded(name, check, remedy)
