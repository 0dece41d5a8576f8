"""`cotsweep bench`: speed beside the plain implementation, taking turns on one device."""

import contextlib
import dataclasses
import json
import multiprocessing
import statistics
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from cotsweep.cli import console
from cotsweep.config.settings import TrainConfig
from cotsweep.engine import cost, estimate
from cotsweep.engine.progress import Placement
from cotsweep.errors import InputError
from cotsweep.models.trial import Trial
from cotsweep.sweep import load_sweeps
from cotsweep.system import machine

ROUNDS = 3
CURVE_PROMPTS = 4
TARGET_RISK = 0.1
STEP_TRIAL = Trial(train=TrainConfig(curriculum="none"))  # the paper's, with its longest prompts
# A problem that the published recipe can solve in minutes.
SMALL_PROBLEM = ["mode=cot_io", "task.d=1", "task.k=2", "model.size=2/2/32", "train.examples=10"]
SMALL_RECIPE = ["train.steps=600", "train.curriculum=none"]

Ask = Callable[..., Any]  # calls a method of a `Contender` in its process
_contender: list[Any] = []


def _call(method: str, *arguments: Any) -> Any:
    if method == "create":
        from cotsweep.bench.contender import Contender

        return _contender.append(Contender(*arguments))
    return getattr(_contender[0], method)(*arguments)


@contextlib.contextmanager
def _process(plain: bool, placement: Placement) -> Iterator[Ask]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(_call, "create", plain, placement).result()
        yield lambda *words: pool.submit(_call, *words).result()


def _trial(scale: str, overrides: list[str]) -> Trial:
    return load_sweeps(["base"], scale, overrides)[0].jobs[0].trial


def _curves(contenders: dict[str, Ask]) -> dict[str, Any]:
    for ask in contenders.values():
        ask("start", STEP_TRIAL)
    contenders["cotsweep"]("curve", 1)  # builds the kernels
    rounds = [
        {n: ask("curve", CURVE_PROMPTS) for n, ask in contenders.items()} for _ in range(ROUNDS)
    ]
    seconds = {name: statistics.median(r[name][0] for r in rounds) for name in contenders}
    pairs = zip(*(risks for _, risks in rounds[0].values()), strict=True)
    return {
        "eval_seconds": seconds,
        "eval_speedup": seconds["plain"] / seconds["cotsweep"],
        "eval_largest_difference": max(abs(a - b) for a, b in pairs),
    }


def _steps(contenders: dict[str, Ask], steps: int) -> dict[str, Any]:
    for name, ask in contenders.items():
        train = dataclasses.replace(
            STEP_TRIAL.train, precision="bf16" if name == "bf16" else "fp32"
        )
        ask("start", dataclasses.replace(STEP_TRIAL, train=train))
        ask("step_seconds", steps)  # warms up, and compiles
    rounds = [
        {n: ask("step_seconds", steps) for n, ask in contenders.items()} for _ in range(ROUNDS)
    ]
    seconds = {name: statistics.median(r[name] for r in rounds) for name in contenders}
    peaks = {name: ask("matmul_flops", name) for name, ask in contenders.items()}
    flops = cost.training_flops(STEP_TRIAL, 1)
    return {
        "step_seconds": seconds,
        "step_speedup": seconds["plain"] / seconds["cotsweep"],
        "step_speedup_bf16": seconds["plain"] / seconds["bf16"] if "bf16" in seconds else None,
        "matmul_peak_flops": peaks,
        "share_of_peak": {name: flops / seconds[name] / peaks[name] for name in contenders},
        "peak_bytes": {name: ask("peak_bytes") for name, ask in contenders.items()},
    }


def _to_target(contenders: dict[str, Ask], seeds: int, patience: float) -> dict[str, Any]:
    recipes = {"cotsweep": ("laptop", SMALL_RECIPE), "plain": ("paper", [])}
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in recipes}
    for seed in range(seeds):
        for name, (scale, more) in recipes.items():
            trial = _trial(scale, [*SMALL_PROBLEM, *more, f"seed={seed}"])
            runs[name].append(contenders[name]("train_to", trial, TARGET_RISK, patience))
    ours, plain = (sum(run["seconds"] for run in runs[name]) for name in recipes)
    return {
        "to_target": runs,
        "target_speedup": plain / ours if all(r["reached"] for r in runs["cotsweep"]) else None,
        "target_speedup_is_lower_bound": not all(run["reached"] for run in runs["plain"]),
    }


def _calibrate(ask: Ask, kind: str, threads: int) -> None:
    """Times a whole short training of the usual kind, for `plan` to scale its estimates by."""
    scale, size = ("paper", "small") if kind == "cuda" else ("laptop", "3/4/64")
    trial = _trial(scale, ["mode=cot_io", f"model.size={size}", "train.steps=300"])
    ask("start", trial)
    seconds = trial.train.steps * ask("step_seconds", trial.train.steps)
    estimate.remember(kind, [(trial, seconds * (1 if kind == "cuda" else threads))])


def _show(found: dict[str, Any]) -> None:
    names = ["plain", *(name for name in found["step_seconds"] if name != "plain")]

    def row(label: str, key: str, text: Callable[[Any], str], ratio: str = "") -> list[str]:
        return [label, *(text(found[key][n]) if n in found[key] else "" for n in names), ratio]

    def runs_text(runs: list[dict[str, Any]]) -> str:
        return ", ".join(f"{'' if r['reached'] else 'over '}{r['seconds']:.1f} s" for r in runs)

    in_bf16 = f" ({found['step_speedup_bf16']:.1f}× in bf16)" if "bf16" in names else ""
    at_least = "over " * found["target_speedup_is_lower_bound"]
    to_target = f"{at_least}{found['target_speedup']:.0f}×" if found["target_speedup"] else ""
    rows = [
        row(
            "training step",
            "step_seconds",
            "{:.3g} s".format,
            f"{found['step_speedup']:.2f}×{in_bf16}",
        ),
        row("share of matrix-multiply peak", "share_of_peak", "{:.0%}".format),
        row("peak memory", "peak_bytes", lambda size: f"{size / 1e9:.2f} GB"),
        row("risk curve", "eval_seconds", "{:.3g} s".format, f"{found['eval_speedup']:.0f}×"),
        row(f"time to a risk of {TARGET_RISK}", "to_target", runs_text, to_target),
    ]
    print(f"{found['device']}, {console.count(found['threads'], 'thread')}\n")
    print(console.table(("", *names, "faster by"), rows))
    print(
        f"\nStep and curve: the paper's small model, d = 10, k = 8, 101 examples; batch 64, and "
        f"{CURVE_PROMPTS} prompts.\nThe curves differ by {found['eval_largest_difference']:.0e} "
        f"at most. The fp32 peak is {found['matmul_peak_flops']['cotsweep'] / 1e9:,.0f} GFLOP/s."
        f"\nTime to a risk: {' '.join(SMALL_PROBLEM)}; the published recipe against the tuned one."
    )


def bench(as_json: bool, seeds: int, patience: float, threads: int) -> int:
    if seeds < 1 or threads < 1 or not patience > 0:
        raise InputError("--seeds, --threads and --patience must be positive")
    placement = Placement(threads, gpus=min(1, len(machine.gpu_memory())))
    print("Measuring; this takes a few minutes.", file=sys.stderr)
    with contextlib.ExitStack() as stack:
        both = {
            n: stack.enter_context(_process(n == "plain", placement)) for n in ("plain", "cotsweep")
        }
        kind, device = both["cotsweep"]("describe")
        stepping = dict(both)
        if kind == "cuda" or machine.has_bf16() or machine.has_tile_products():
            stepping["bf16"] = stack.enter_context(_process(False, placement))
        found = {"device": device, "threads": threads, **_curves(both)}
        found |= _steps(stepping, steps=20 if kind == "cuda" else 1)
        found |= _to_target(both, seeds, patience)
        _calibrate(both["cotsweep"], kind, threads)
    if as_json:
        print(json.dumps(found))
    else:
        _show(found)
    return 0
