"""What this machine has, found without importing torch or Ray."""

import contextlib
import functools
import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

# Run in a process of its own. Prints, for each visible card, its memory and any error of a kernel.
TORCH_PROBE = """
import json, torch
torch.cuda.init()
cards = []
for index in range(torch.cuda.device_count()):
    card, problem = torch.cuda.get_device_properties(index), ""
    try:
        torch.ones(1, device=f"cuda:{index}").add(1).item()
    except RuntimeError as error:
        problem = str(error).splitlines()[0]
    cards.append([card.name, card.total_memory, problem])
print(json.dumps(cards))
"""
# The errors that last until the driver or torch is changed, and what to do about each.
REMEDIES = {
    "not compiled with CUDA": "install a CUDA build of torch",
    "too old": "update the NVIDIA driver, or install a torch built for an older CUDA",
    "no kernel image": "install a torch built for this card, such as one for an older CUDA",
}
CARD_IS_BUSY = ("out of memory", "busy or unavailable")


class TileProduct(NamedTuple):
    features: set[str]  # that the processor needs
    constants: dict[str, int]  # that choose it in native/products.h
    gain: float  # roughly, its speed over fp32's


TILE_PRODUCTS = (
    TileProduct({"avx512_bf16", "amx_bf16"}, {"AMX": 1}, 4),
    TileProduct({"avx512_bf16"}, {"AMX": 0}, 2),
    # These multiply 16-bit integers. AVX2 does as many at once as AVX-512 does floats.
    TileProduct({"avx512_vnni"}, {"AMX": 0, "VNNI": 1}, 2),
    TileProduct({"avx2", "avx512f"}, {"AMX": 0, "AVX2": 1}, 1),
    TileProduct({"avx2"}, {"AMX": 0, "AVX2": 1}, 1.3),
)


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
    fields = (line.partition(":") for line in lines)
    return next((value.strip() for name, _, value in fields if name.strip() == key), "")


def processor_name() -> str:
    """Clouds give processors of several generations one name, so the numbers are added to it."""
    name = _cpu_info("model name") or platform.processor() or platform.machine()
    if _cpu_info("cpu family") and not any(letter.isdigit() for letter in name):
        return f"{name} (family {_cpu_info('cpu family')}, model {_cpu_info('model')})"
    return name


def processor_features() -> str:
    return _cpu_info("flags") or _cpu_info("Features") or platform.platform()


def has_bf16() -> bool:
    return "bf16" in processor_features()


def tile_products() -> list[TileProduct]:
    """The ways in which the bf16 kernels can multiply here, the fastest first."""
    features = {*processor_features().split()}
    return [product for product in TILE_PRODUCTS if product.features <= features]


def has_tile_products() -> bool:
    return bool(tile_products())


def cores() -> int:
    """The cores that this process may use, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(count or 1, int(quota) // int(period)))
    except (OSError, ValueError):
        return count or 1


class Gpus(NamedTuple):
    memory: dict[str, int]  # bytes on each usable card, by its name in CUDA_VISIBLE_DEVICES
    problem: str = ""


def _output(*command: str, seconds: float) -> str:
    """A command's standard output. If it fails, `OSError` holds the last error that it printed."""
    try:
        ended = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise OSError(f"no answer within {seconds:g} s") from None
    if ended.returncode:
        lines = (ended.stderr.strip() or ended.stdout.strip()).splitlines()
        errors = [line for line in lines if "Error: " in line][-1:] or lines
        raise OSError(errors[0] if errors else f"exit status {ended.returncode}")
    return ended.stdout


def _remedy(error: str) -> str:
    return next((remedy for words, remedy in REMEDIES.items() if words in error), "")


def _ask_torch(driver_and_cards: str) -> list[tuple[str, int, str]]:
    """The name, memory and error of each visible card. It takes seconds, so it is kept on disk."""
    from importlib import metadata

    settings = [os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")]
    # Builds of torch for different CUDAs can share a version, but not their dependencies.
    torch = [(found.version, found.requires) for found in metadata.distributions(name="torch")]
    key = json.dumps([driver_and_cards, torch, sys.executable, settings])
    path = cache_path() / f"gpus-{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
    with contextlib.suppress(OSError, ValueError, TypeError):
        return [(name, size, error) for name, size, error in json.loads(path.read_text())]
    try:
        answer = _output(sys.executable, "-P", "-c", TORCH_PROBE, seconds=300)
        cards = [(name, size, error) for name, size, error in json.loads(answer.splitlines()[-1])]
    except OSError as failure:
        cards = [("this machine's GPU", 0, str(failure))]
    if all(_remedy(error) for _, _, error in cards if error):  # any other error may pass
        with contextlib.suppress(OSError):
            (cache_folder() / path.name).write_text(json.dumps(cards))
    return cards


@functools.cache
def _gpus() -> Gpus:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1") or not shutil.which("nvidia-smi"):
        return Gpus({})
    query = ("nvidia-smi", "--query-gpu=driver_version,uuid", "--format=csv,noheader")
    try:
        driver_and_cards = _output(*query, seconds=20)
    except OSError as failure:
        return Gpus({}, f"nvidia-smi fails ({failure}); repair the NVIDIA driver, or reboot")
    # Torch numbers the cards, not nvidia-smi, which has another order and ignores the variable.
    cards = _ask_torch(driver_and_cards)
    ids = visible.split(",") if visible else map(str, range(len(cards)))
    memory, problem = {}, ""
    for card_id, (name, size, error) in zip(ids, cards, strict=False):
        if not error or (size and any(words in error for words in CARD_IS_BUSY)):
            memory[card_id.strip()] = size
        else:
            remedy = _remedy(error) or "check the NVIDIA driver and CUDA_VISIBLE_DEVICES"
            problem = f"torch cannot use {name} ({error.partition('. ')[0]}); {remedy}"
    return Gpus(memory, problem)


def gpu_memory() -> tuple[int, ...]:
    """Bytes of memory on each visible NVIDIA card that torch can use."""
    return tuple(_gpus().memory.values())


def gpu_ids() -> tuple[str, ...]:
    """What selects each card of `gpu_memory` in CUDA_VISIBLE_DEVICES."""
    return tuple(_gpus().memory)


def gpu_problem() -> str:
    """Why a card that is there cannot be used, and the remedy; "" if there is no such card."""
    return _gpus().problem
