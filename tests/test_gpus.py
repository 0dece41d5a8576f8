"""Which cards count. nvidia-smi and torch are stand-ins that describe a machine."""

import json
import os
from pathlib import Path

import pytest

from cotsweep.system import machine

TORCH = """
import collections, json, os, pathlib, types
with open("asked", "a") as asked:
    asked.write(".")
described = json.loads(pathlib.Path("machine.json").read_text())
cards = described["cards"]
if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
    cards = [cards[int(name.removeprefix("GPU-"))] for name in visible.split(",")]

def fail_with(error):
    if error:
        raise RuntimeError(error + "\\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")
    return tensor

Card = collections.namedtuple("Card", "name total_memory error")
tensor = types.SimpleNamespace(add=lambda _: tensor, item=lambda: 2.0)
ones = lambda size, device: fail_with(cards[int(device[5:])][2])
cuda = types.SimpleNamespace(
    init=lambda: fail_with(described["error"]),
    device_count=lambda: len(cards),
    get_device_properties=lambda index: Card(*cards[index]),
)
"""
T4, A100 = ("Tesla T4", 16, ""), ("A100", 80, "")
V100 = ("Tesla V100", 32, "CUDA error: no kernel image is available for execution on the device")


@pytest.fixture
def describe(monkeypatch, tmp_path):
    Path("stubs").mkdir()
    Path("stubs/torch.py").write_text(TORCH)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "stubs"))
    monkeypatch.setenv("PATH", f"{tmp_path / 'stubs'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def describe_machine(*cards, error="", smi="echo '580.1, [N/A]'"):
        Path("machine.json").write_text(json.dumps({"cards": cards, "error": error}))
        Path("stubs/nvidia-smi").write_text(f"#!/bin/sh\n{smi}\n")
        Path("stubs/nvidia-smi").chmod(0o755)
        machine._gpus.cache_clear()  # as in a new process

    yield describe_machine
    machine._gpus.cache_clear()


def found():
    return dict(zip(machine.gpu_ids(), machine.gpu_memory(), strict=True))


def test_the_visible_cards_are_read_and_not_the_first_ones(describe, monkeypatch):
    describe(T4, A100)
    assert found() == {"0": 16, "1": 80}
    for visible, cards in [("1", {"1": 80}), ("GPU-1,GPU-0", {"GPU-1": 80, "GPU-0": 16}), ("", {})]:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        describe(T4, A100)
        assert (found(), machine.gpu_problem()) == (cards, "")


@pytest.mark.parametrize(
    ("cards", "trouble", "usable", "words"),
    [
        ([V100, A100], {}, {"1": 80}, ["Tesla V100", "no kernel image", "install a torch"]),
        ([T4], {"error": "The NVIDIA driver on your system is too old"}, {}, ["update the"]),
        ([T4], {"error": "Torch not compiled with CUDA enabled"}, {}, ["a CUDA build"]),
        ([T4], {"smi": "echo library version mismatch; exit 18"}, {}, ["mismatch", "reboot"]),
    ],
)
def test_a_card_that_torch_cannot_use_does_not_count(describe, cards, trouble, usable, words):
    describe(*cards, **trouble)
    assert found() == usable
    assert all(word in machine.gpu_problem() for word in words), machine.gpu_problem()


def test_torch_is_asked_again_only_when_its_answer_may_have_changed(describe, monkeypatch):
    def times_asked(*cards, **trouble):
        Path("asked").write_text("")
        describe(*cards, **trouble)
        found()
        return len(Path("asked").read_text())

    full = ("A100", 80, "CUDA error: out of memory")
    assert (times_asked(full), found()) == (1, {"0": 80})
    assert (times_asked(T4, error="CUDA unknown error"), found()) == (1, {})
    assert [times_asked(V100), times_asked(V100)] == [1, 0]
    assert times_asked(V100, smi="echo 590.2") == 1
    Path("upgrade/torch-9.0.dist-info").mkdir(parents=True)
    Path("upgrade/torch-9.0.dist-info/METADATA").write_text("Name: torch\nVersion: 9.0\n")
    monkeypatch.syspath_prepend("upgrade")
    assert times_asked(V100) == 1
    monkeypatch.setenv("PATH", "")  # no nvidia-smi
    assert (times_asked(T4), found(), machine.gpu_problem()) == (0, {}, "")
