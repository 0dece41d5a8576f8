import contextlib
import json
from types import SimpleNamespace

import pyarrow as pa
import pytest
from helpers import small_trial

from cotsweep.bench.contender import Contender
from cotsweep.cli import bench
from cotsweep.engine import estimate
from cotsweep.sweep import load_sweeps
from cotsweep.system import machine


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


def test_estimates_follow_the_stored_trials_times(cli, tiny, monkeypatch):
    monkeypatch.setattr(estimate, "MIN_MEASURED_SECONDS", 0)
    cli("run", tiny())
    left = json.loads(cli("plan", "sweep.yaml", "--set=seed=1", "--json").out)["left"]
    assert left["basis"] == "from the times of 1 stored trials"


def test_estimates_ignore_another_generation_of_the_same_name(cli, tiny, monkeypatch):
    monkeypatch.setattr(estimate, "MIN_MEASURED_SECONDS", 0)
    info, real = {"model name": "AMD EPYC", "cpu family": "25", "model": "1"}, machine._cpu_info
    monkeypatch.setattr(machine, "_cpu_info", lambda key: info.get(key) or real(key))
    cli("run", tiny())
    for model, counts in (("1", True), ("17", False)):
        info["model"] = model
        left = json.loads(cli("plan", "sweep.yaml", "--set=seed=1", "--json").out)["left"]
        assert ("stored trials" in left["basis"]) == counts


def test_each_precision_is_estimated_from_its_own_stored_times(monkeypatch):
    seconds, jobs, files = {"fp32": 6000, "bf16": 600}, {}, {}
    for name, took in seconds.items():
        jobs[name] = load_sweeps(["longer"], None, [f"train.precision={name}"])[0].jobs[0]
        row = {"config": json.dumps(jobs[name].trial.config), "train_seconds": took}
        files[name] = pa.Table.from_pylist([row | {"device": "cuda: a card", "device_share": 1}])
    monkeypatch.setattr(estimate.gaps, "readable", lambda store, table, name: files[name])
    throughput = estimate.throughput(SimpleNamespace(names=lambda table: [*files]), "cuda")
    expected = {name: throughput.seconds(job) for name, job in jobs.items()}
    assert expected == pytest.approx(seconds, rel=0.1)  # evaluation adds a little
