"""A user's metric, from its file to the frames, the table and the plot."""

import pandas as pd
import pytest
from helpers import ROW_KEYS

import cotsweep
from cotsweep.evaluation.prompts import evaluation_chunks
from cotsweep.sweep import load_sweeps

ABSOLUTE = """\
import cotsweep

class Absolute(cotsweep.Metric):
    kind = "absolute"

    def measure(self, prediction, target, task, step):
        return (prediction - target).abs().sum(-1)

class Zero(cotsweep.Baseline):
    kind = "zero"

    def estimate(self, chunk):
        yield chunk.score("composed", chunk.task.layers[-1], 0 * chunk.true[-1])
"""


def test_a_metric_is_added_to_stored_models_and_leaves_the_risks_alone(cli, tiny, write, steps):
    cli("run", tiny())
    before = cotsweep.load("results", sweep="sweep")
    steps.clear()
    ended = cli("run", tiny(f"code: {write(ABSOLUTE, 'measures.py')}"))
    assert (ended.status, steps) == (0, [])

    after = cotsweep.load("results", sweep="sweep").query("predictor != 'zero'")
    keys = [key for key in ROW_KEYS if key != "eval"]
    pd.testing.assert_series_equal(
        *(f.set_index(keys)["risk"].sort_index() for f in (before, after))
    )
    assert set(after["metric"]) == {"risk"}

    (job,) = load_sweeps(["sweep.yaml"])[0].jobs
    ((chain, _),) = evaluation_chunks(job.trial.task, job.evals[0])
    answers = cotsweep.load_model("results", job.id).rollout(chain).y.detach()
    errors = {"model": (answers - chain[-1]).abs(), "zero": chain[-1].abs()}
    assert cli("pack").status == 0
    rows = cotsweep.load("results", sweep="sweep", metric="absolute").query("probe == 'composed'")
    for predictor, error in errors.items():
        values = rows[rows["predictor"] == predictor].sort_values("n")["value"]
        assert list(values) == pytest.approx(error.mean((0, 2)).tolist(), rel=1e-4)

    mean = cotsweep.table("results", sweep="sweep")["mean_absolute"].item()
    assert mean == pytest.approx(float(errors["model"][:, 1:].mean()), rel=1e-4)
    assert "mean absolute" in ended.out
    drawn = pd.read_csv("results/figures/sweep.csv").query("metric == 'absolute'")
    assert "zero" in set(drawn["series"])
    with pytest.raises(cotsweep.InputError, match="did you mean 'absolute'"):
        cotsweep.load("results", metric="absolut")


def test_a_metric_of_the_wrong_shape_is_refused_before_training(cli, tiny, write, steps):
    code = write(ABSOLUTE.replace(".sum(-1)", ".sum()"), "measures.py")
    status, out, err = cli("run", tiny(f"code: {code}"))
    assert (status, steps) == (2, [])
    assert "the metric absolute must be" in out + err
