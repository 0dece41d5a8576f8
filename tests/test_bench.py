import contextlib
import json

import pytest
from helpers import small_trial

from cotsweep.bench.contender import Contender
from cotsweep.cli import bench
from cotsweep.engine import estimate


@pytest.fixture
def quick(monkeypatch, tmp_path):
    """The whole benchmark on toy sizes, in this process. No time is asserted."""

    @contextlib.contextmanager
    def here(plain, placement):
        contender = Contender(plain, placement)
        yield lambda method, *words: getattr(contender, method)(*words)

    monkeypatch.setattr(bench, "_process", here)
    monkeypatch.setattr(bench, "STEP_TRIAL", small_trial(init="gpt2"))
    monkeypatch.setattr(bench, "_trial", lambda *_: small_trial())
    monkeypatch.setattr(estimate.machine, "cache_path", lambda: tmp_path / "cache")


def test_bench_reports_both_sides_and_plan_then_uses_its_speed(cli, quick):
    assert "assuming" in cli("plan", "fig4").out.splitlines()[-1]
    found = json.loads(cli("bench", "--json", "--seeds", "2").out)
    assert found["eval_largest_difference"] < 1e-4
    assert [run["reached"] for run in found["to_target"]["plain"]] == [False, False]
    assert found["target_speedup"] is None  # neither side got there, so no ratio is claimed
    assert "from 'cotsweep bench'" in cli("plan", "fig4").out
    assert "training step" in cli("bench").out


def test_ratios_are_of_median_times_without_the_warm_up(cli, quick, monkeypatch):
    @contextlib.contextmanager
    def scripted(plain, placement):
        steps = iter([100, 6, 60, 3] if plain else [100, 1, 2, 9, 1])  # a warm-up, three rounds
        curves = iter([50, 40, 10] if plain else [100, 1, 4, 5])
        runs = iter([(30, True), (60, False)] if plain else [(2, True), (4, True)])
        answers = {
            "describe": lambda: ("cpu", "a clock"),
            "step_seconds": lambda: next(steps),
            "curve": lambda: (next(curves), [1.0, 0.75 if plain else 0.5]),
            "train_to": lambda: dict(zip(("seconds", "reached"), next(runs), strict=True)),
        }
        yield lambda method, *_: answers.get(method, lambda: 1)()

    monkeypatch.setattr(bench, "_process", scripted)
    monkeypatch.setattr(bench.machine, "processor_features", lambda: "asimd")
    found = json.loads(cli("bench", "--json", "--seeds", "2").out)
    assert [found[f"{name}_speedup"] for name in ("step", "eval", "target")] == [3, 10, 15]
    assert (found["eval_largest_difference"], found["target_speedup_is_lower_bound"]) == (
        0.25,
        True,
    )
