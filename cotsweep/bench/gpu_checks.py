"""The tests and timings of the GPU path. They need no pytest, and on a CPU they run at toy sizes.

Each takes a device, raises `AssertionError` if it fails, and returns its figures.
"""

import dataclasses
import io
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cotsweep.bench.contender import Contender
from cotsweep.config.registry import built_in
from cotsweep.config.settings import EvalConfig, ModelConfig, TrainConfig
from cotsweep.engine import cost
from cotsweep.engine.progress import Placement
from cotsweep.engine.worker.saved import serialise
from cotsweep.evaluation.curves import Curves
from cotsweep.evaluation.evaluate import evaluate
from cotsweep.models.trial import Trial
from cotsweep.store import Store
from cotsweep.training import gradients
from cotsweep.training.trainer import Trainer

Figures = dict[str, Any]
Check = Callable[[torch.device], Figures]
CPU = torch.device("cpu")


def _small(task: str = "relu_mlp", **train: Any) -> Trial:
    train = {"steps": 30, "batch": 4, "examples": 6} | train
    return Trial(
        task=built_in()["task"][task](d=4),
        model=ModelConfig(layers=2, heads=2, width=16),
        train=TrainConfig(**train),
    )


def _cotsweep(*words: str) -> str:
    ended = subprocess.run(
        [sys.executable, "-m", "cotsweep", *words], capture_output=True, text=True
    )
    assert ended.returncode == 0, (ended.stdout + ended.stderr)[-2000:]
    return ended.stdout


def compiled_trains_like_eager(device: torch.device, precision: str) -> Figures:
    """Gradients agree, and then losses do over a curriculum of several lengths."""
    trial = _small(examples=20, curriculum="staged", precision=precision, lr=1e-3)
    began, problem = time.perf_counter(), gradients.check_compiled(trial, device)
    seconds = time.perf_counter() - began
    assert not problem, problem
    eager, compiled = (Trainer(trial, device, compiled) for compiled in (False, True))
    ratios = [float(compiled.train_step()) / float(eager.train_step()) for _ in range(30)]
    assert compiled.compiled_loss is not None, "it fell back to the eager step"
    np.testing.assert_allclose(ratios, 1, atol=0.02)
    return {"check_seconds": seconds, "largest_loss_difference": max(abs(r - 1) for r in ratios)}


def recorded_trains_like_eager(device: torch.device, precision: str) -> Figures:
    """Three trials take turns on streams of their own, and each has its eager losses."""
    if device.type != "cuda":
        return {"skipped": "needs a GPU"}
    trial = _small(examples=20, curriculum="staged", precision=precision, lr=1e-3, clip=1)
    trials = [dataclasses.replace(trial, seed=seed) for seed in range(3)]
    streams, trainers, losses = [torch.cuda.Stream() for _ in trials], [], []
    for stream, one in zip(streams, trials, strict=True):
        with torch.cuda.stream(stream):
            trainers.append(Trainer(one, device))
    for _ in range(trial.train.steps):
        for stream, trainer in zip(streams, trainers, strict=True):
            with torch.cuda.stream(stream):
                losses.append(trainer.train_step())
    torch.cuda.synchronize()
    assert all(trainer.records for trainer in trainers), "it fell back to the eager step"
    alone = [Trainer(one, device, compiled=False) for one in trials]
    wanted = [trainer.train_step() for _ in range(trial.train.steps) for trainer in alone]
    difference = float((torch.stack(losses) / torch.stack(wanted) - 1).abs().max())
    assert difference <= gradients.TOLERANCES[precision][0], f"losses differ by {difference:.2g}"
    return {"largest_loss_difference": difference}


def step_never_waits(device: torch.device, task: str, optimizer: str, compiled: bool) -> Figures:
    """Compiled, or else recorded. SOAP updates its bases in the step that is watched."""
    trainer = Trainer(_small(task, optimizer=optimizer, clip=1), device, compiled or None)
    for _ in range(4):
        trainer.train_step()
    watch = torch.cuda.set_sync_debug_mode if device.type == "cuda" else lambda _: None
    watch("error")
    try:
        loss = trainer.train_step()
    finally:
        watch("default")
    assert loss.device.type == device.type
    is_eager = trainer.compiled_loss is None and not trainer.records
    assert not is_eager or (device == CPU and not compiled), "it fell back to the eager step"
    return {}


def resumes_on_another_device(device: torch.device) -> Figures:
    for devices in ((device, CPU), (CPU, device)):
        before, after = (Trainer(_small(optimizer="soap"), one) for one in devices)
        for _ in range(12):
            before.train_step()
        saved = io.BytesIO(serialise(before.state_dict()))
        after.load_state_dict(torch.load(saved, "cpu", weights_only=True))
        here, there = Curves(), Curves()
        for trainer, curves in ((before, here), (after, there)):
            list(evaluate(trainer.model, EvalConfig(prompts=64, examples=6), curves))
        for key in here:
            np.testing.assert_allclose(there[key].risk, here[key].risk, rtol=1e-3)
        assert after.train_step().isfinite()
    return {}


def step_speed(device: torch.device, precision: str) -> Figures:
    """Seconds for a step of the paper's small model, with its longest prompts."""
    on_card = device.type == "cuda"
    paper = Trial(train=TrainConfig(curriculum="none", precision=precision))  # type: ignore[arg-type]
    trial, steps = (paper, 50) if on_card else (_small(precision=precision), 2)
    figures: Figures = {"step_flops": cost.training_flops(trial, 1)}
    for name in ("plain", "eager", "compiled")[precision != "fp32" :]:  # the plain one has no bf16
        contender = Contender(name == "plain", Placement(gpus=on_card))
        began = time.perf_counter()
        if name == "plain":
            contender.start(trial)
        else:
            contender.trainer = Trainer(trial, device, compiled=name == "compiled")
        contender.step_seconds(5)
        figures[f"{name}_start_seconds"] = time.perf_counter() - began
        seconds = statistics.median(contender.step_seconds(steps) for _ in range(3))
        figures[f"{name}_step_seconds"] = seconds
    assert contender.trainer.compiled_loss is not None, "it fell back to the eager step"
    return figures


def sweep_runs(device: torch.device) -> Figures:
    """Two seeds through the local runner, which on a card share one worker."""
    steps = 500 if device.type == "cuda" else 20
    with tempfile.TemporaryDirectory() as folder:
        sweep, results = Path(folder, "check.yaml"), f"{folder}/results"
        sweep.write_text("include: base\ngrid: {seed: [0, 1]}\n")
        words = ["run", str(sweep), "--results", results, "--runner=local", "--scale=smoke"]
        share = 0.125 if device.type == "cuda" else 0
        said = _cotsweep(*words, f"--set=train.steps={steps}", f"--gpus-per-trial={share}")
        rows = Store(results).read_table("trials").to_pylist()
    assert "eagerly" not in said, said
    assert [row["device"].partition(":")[0] for row in rows] == [device.type] * 2, said
    return {"steps": steps, "train_seconds": [row["train_seconds"] for row in rows]}


def bench(device: torch.device) -> Figures:
    """`cotsweep bench`, which has no toy size."""
    if device.type != "cuda":
        return {"skipped": "needs a GPU"}
    return dict(json.loads(_cotsweep("bench", "--json")))


TESTS: dict[str, Check] = {
    **{
        f"{precision}/trains_like_eager": partial(compiled_trains_like_eager, precision=precision)
        for precision in ("fp32", "bf16")
    },
    **{
        f"recorded/{precision}": partial(recorded_trains_like_eager, precision=precision)
        for precision in ("fp32", "bf16")
    },
    **{
        f"waits/{task}-{optimizer}": partial(
            step_never_waits, task=task, optimizer=optimizer, compiled=optimizer != "soap"
        )
        for task in ("relu_mlp", "deep_linear")
        for optimizer in ("adam", "muon", "soap")
    },
    "run/resumes_on_another_device": resumes_on_another_device,
    "run/sweep": sweep_runs,
}
# Each name starts with its part.
CHECKS: dict[str, Check] = {
    **TESTS,
    "speed-fp32/step": partial(step_speed, precision="fp32"),
    "speed-bf16/step": partial(step_speed, precision="bf16"),
    "bench/beside_plain": bench,
}
