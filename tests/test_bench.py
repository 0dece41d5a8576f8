import contextlib
import json

import pytest
from helpers import small_trial

from cotsweep.bench.contender import Contender
from cotsweep.cli.bench import bench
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
    assert (
        found["step_speedup"] == found["step_seconds"]["plain"] / found["step_seconds"]["cotsweep"]
    )
    assert found["eval_speedup"] > 0
    assert found["eval_largest_difference"] < 1e-4
    assert [run["reached"] for run in found["to_target"]["plain"]] == [False, False]
    assert found["target_speedup"] is None  # neither side got there, so no ratio is claimed
    assert "from 'cotsweep bench'" in cli("plan", "fig4").out
    assert "training step" in cli("bench").out


def test_estimates_follow_the_stored_trials_times(cli, tiny, monkeypatch):
    monkeypatch.setattr(estimate, "MIN_MEASURED_SECONDS", 0)
    cli("run", tiny())
    left = json.loads(cli("plan", "sweep.yaml", "--set=seed=1", "--json").out)["left"]
    assert left["basis"] == "from the times of 1 stored trials"
