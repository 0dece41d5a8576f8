"""Decaying runs that are extended, and checkpoints that are kept, loaded and evaluated."""

import itertools
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import stored
from test_runs import attempt_until

import cotsweep
from cotsweep.config.settings import TrainConfig
from cotsweep.engine.plan import RunPlan
from cotsweep.report.plots import generic
from cotsweep.report.selection import Selection
from cotsweep.store import Store
from cotsweep.training import schedule

RECIPE = """\
set:
  train: {optimizer: soap, lr: 0.01, warmup: 2, decay: 0.5, curriculum: staged, grow_dims: 0.3,
          grow_rank: 0.9, curriculum_steps: 6}
"""
LONGER = "--set=train.steps=12"


@pytest.fixture(autouse=True)
def _draw_nothing(monkeypatch):
    monkeypatch.setattr("cotsweep.cli.figures.redraw", lambda *_: ([], []))


def saved_steps(results="results"):
    """Each trial's, by its last."""
    folders = Path(results, "checkpoints").iterdir()
    found = [sorted(int(path.name[:9]) for path in folder.iterdir()) for folder in folders]
    return {steps[-1]: steps for steps in found if steps}


def trial_of(results, length):
    return cotsweep.load_trials(results).set_index("train.steps")["trial"][length]


def weights(results, length, step=None):
    model = cotsweep.load_model(results, trial_of(results, length), step=step)
    return torch.nn.utils.parameters_to_vector(model.parameters())


def planned(*overrides):
    plan = RunPlan(["sweep.yaml"], Store("results"), None, overrides, [])
    return plan.trained_steps(plan.jobs[0])


def test_the_undecayed_steps_end_where_the_rate_first_falls():
    for length, decay in itertools.product([1, 7, 10, 30], [0, 0.01, 0.1, 0.3, 0.7, 1]):
        train = TrainConfig(steps=length, decay=decay)
        full = [schedule.rate_factor(train, step) == 1 for step in range(length)]
        assert schedule.undecayed_steps(train) == sum(full)


def test_doubling_a_decayed_run_costs_the_new_steps_and_gives_an_unbroken_one(cli, tiny, steps):
    cli("run", tiny(RECIPE), LONGER, "--results", "unbroken")
    cli("run", "sweep.yaml")
    assert planned("train.steps=12") == 4
    steps.clear()
    cli("run", "sweep.yaml", LONGER)
    assert [step for _, step in steps] == list(range(4, 12))
    assert torch.equal(weights("results", 12), weights("unbroken", 12))
    assert saved_steps() == {6: [4, 6], 12: [7, 12]}
    whole, history = stored("unbroken", "history"), stored("results", "history")
    history = history[history["trial"] == whole["trial"][0]]
    assert list(history["step"].unique()) == [0, 3, 6, 12]
    assert list(history.query("step != 3")["risk"]) == list(whole["risk"])

    steps.clear()  # the shorter run decays before the longer one's checkpoint
    cli("run", "sweep.yaml", "--results", "unbroken")
    assert len(steps) == 6
    assert torch.equal(weights("results", 6), weights("unbroken", 6))


def test_a_run_whose_curricula_stretch_keeps_only_its_last_checkpoint(cli, tiny):
    cli("run", tiny(RECIPE), "--set=train.curriculum_steps=0")
    assert saved_steps() == {6: [6]}


def test_a_kept_checkpoint_is_the_model_of_that_step_and_never_passes_for_final(cli, tiny):
    cli("run", tiny(), "--set=train.steps=2", "--results", "short")
    tiny("figure: fig4\ngrid: {eval.step: [0, 2], history.keep: [[1], [5, 99]]}")
    attempt_until("sweep.yaml", 4)
    assert cli("run", "sweep.yaml").status == 0
    assert cli("eval", "tiny.yaml", "--set=eval.seed=1").status == 0  # it names no step to keep
    assert saved_steps() == {6: [1, 2, 5, 6]}
    assert torch.equal(weights("results", 6, step=2), weights("short", 2))
    early = cotsweep.load("results", checkpoints=True).query("`eval.step` == 2")
    columns = ["predictor", "probe", "layer", "n", "step", "risk"]
    early, short = (
        rows[columns].sort_values(columns, ignore_index=True)
        for rows in (early, cotsweep.load("short"))
    )
    pd.testing.assert_frame_equal(early, short, check_exact=True)
    for perturbed in (False, True):
        assert set(cotsweep.load("results", perturbed=perturbed)["step"]) == {0, 6}
    assert Store("results").requests()[0].figure is None
    drawn = generic.data(Selection(Store("results"), Store("results").requests()[0]))
    assert "step = 2" in set(drawn["title"])


def test_a_step_that_was_not_kept_is_named_and_holds_up_no_other_evaluation(cli, tiny):
    cli("run", tiny("set: {history.keep: [2]}"))
    ended = cli("eval", tiny("grid: {eval.step: [3, 2]}"))
    assert ended.status == 1
    assert "no readable checkpoint of step 3 (other steps: 2, 6)" in ended.out
    assert set(stored("results").query("predictor == 'model'")["step"]) == {2, 6}
    with pytest.raises(OSError, match="keep naming 3"):
        weights("results", 6, step=3)
    assert "training ends at train.steps = 6" in cli("run", "tiny.yaml", "--set=eval.step=7").err


@pytest.mark.parametrize(("kept", "damaged", "start"), [(2, False, 4), (2, True, 0), (3, False, 2)])
def test_a_longer_run_skips_no_step_that_it_must_keep(cli, tiny, steps, kept, damaged, start):
    cli("run", tiny(RECIPE), "--set=history.keep=[2]")
    if damaged:
        min(Path("results/checkpoints").rglob("*.pt")).write_bytes(b"cut")
    else:
        assert planned("train.steps=12", f"eval.step={kept}") == start
    steps.clear()
    assert cli("run", "sweep.yaml", LONGER, f"--set=eval.step={kept}").status == 0
    assert steps[0][1] == start
    assert saved_steps()[12] == [kept, 7, 12]


def test_kept_checkpoints_are_pulled_and_outlast_pruning_until_their_trial_is_done(cli, tiny):
    attempt = attempt_until(tiny("set: {eval.step: 1}"), 4)
    attempt.stop.set()
    attempt.advance(0)
    assert saved_steps() == {4: [1, 3, 4]}
    cli("prune", "--yes")
    cli("pull", "results", "near", "--checkpoints")
    assert saved_steps() == saved_steps("near") == {4: [1, 4]}
    cli("run", "sweep.yaml")
    cli("pull", "results", "near", "--checkpoints")
    cli("prune", "--yes")
    assert (saved_steps(), saved_steps("near")) == ({}, {6: [1, 6]})
