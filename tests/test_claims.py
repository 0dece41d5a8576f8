"""Each claim against made-up curves: a world in which all hold, and for each a flaw in it."""

import numpy as np
import pandas as pd
import pytest

from cotsweep.config.settings import BLOCKS
from cotsweep.report import claims
from cotsweep.report.claims.evidence import Evidence
from cotsweep.report.claims.verdicts import Measure
from cotsweep.report.selection import Selection
from cotsweep.store import Request
from cotsweep.sweep import load_sweeps
from cotsweep.sweep.names import flat_config

STEPS = np.linspace(0, 500_000, 101)


def mlp_curves(trial, flaw):
    n, d, k, size = np.arange(101), trial.task.d, trial.task.k, trial.model
    first = np.exp(-n / (10 if flaw == 2 else d)) + 0.1 * (flaw in (1, 4) and k == 4)
    second = np.exp(-2 * n / (16 if flaw in (3, 5) and k == 64 else k))
    composed = np.maximum(first, second) * (1.5 if size.layers == 3 and flaw != 16 else 1)
    easy = size.size == "standard" or k == 4
    floor = {
        "cot_io": 0.1 * (flaw in (6, 9)),
        "cot_i": 0.02 if easy or flaw == 8 else 0.1,
        "icl": 0.1 if flaw == 7 else 0.3,
    }
    if trial.task.only_layer:
        yield (
            "model",
            "composed",
            trial.task.only_layer,
            (first, second)[trial.task.only_layer - 1] + 0.1 * (flaw == 15),
        )
        return
    yield "model", "composed", 2, composed + floor[trial.mode]
    if trial.mode == "cot_io":
        for probe, curve in {
            "per_layer": first,
            "y_zero": first + 0.05 * (flaw == 14),
            "y_random": first,
            "filtered_control": 1 + 0 * n,
        }.items():
            yield "model", probe, 1, curve
        yield "model", "per_layer", 2, second
        yield "least_squares", "per_layer", 2, np.exp(-2 * n / (k if flaw == 17 else min(k, 32)))


def linear_curves(trial, flaw):
    n = np.arange(11)
    fitted = np.maximum(0, 1 - n / 5)
    if trial.mode == "icl":
        yield "least_squares", "composed", 6, fitted
    yield (
        "model",
        "composed",
        6,
        fitted + 0.2 * (flaw == 11) if trial.mode == "icl" else (n == 0) + 0.1 * (flaw == 10),
    )
    for layer in range(1, 7) if trial.mode == "cot_io" else ():
        yield "model", "per_layer", layer, n == 0
        yield "model", "filtered_control", layer, 1 + 0 * n


def linear_history(trial, flaw):
    solved_at = {"cot_io": 1e5, "cot_3": 4e5 if flaw == 12 else 2e5, "cot_2": 3e5, "icl": np.inf}
    yield "model", "composed", 6, 0.8 * (solved_at[trial.mode] > STEPS)
    for layer in range(1, 7) if trial.mode == "cot_io" else ():
        for probe in ("per_layer", "filtered"):
            yield "model", probe, layer, 0.75 * ((1e5 if layer == 1 or flaw == 13 else 5e4) > STEPS)


def world(figure, flaws):
    """A figure's tables with one seed for each flaw."""
    risks, history = [], []
    for seed, flaw in enumerate(flaws):
        for job in load_sweeps([figure], "paper", [f"seed={seed}"])[0].jobs:
            trial, linear = job.trial, job.trial.task.kind == "deep_linear"
            config = {
                k: v for k, v in flat_config(trial.config).items() if not isinstance(v, tuple)
            }
            config |= {"trial": job.id, "model.size": trial.model.size, "eval.prompts": 10_000}
            for *key, risk in (linear_curves if linear else mlp_curves)(trial, flaw):
                labels = dict(zip(("predictor", "probe", "layer"), key, strict=True)) | config
                risks.append(
                    pd.DataFrame({"n": np.arange(len(risk)), "risk": risk * 1.0, **labels})
                )
            for *key, risk in linear_history(trial, flaw) if linear else ():
                labels = dict(zip(("predictor", "probe", "layer"), key, strict=True)) | config
                history.append(
                    pd.DataFrame({"n": 1, "step": STEPS, "risk": risk, "stderr": 1e-4, **labels})
                )
    rows = pd.concat(risks, ignore_index=True)
    listed = [
        {"id": trial, "name": trial, "evals": ["e"], "baselines": "b"}
        for trial in rows["trial"].unique()
    ]
    run = Selection(None, Request(figure, figure, "paper", [], figure, 0, listed))
    run.stored, run.diverged = run.request.wanted(), set()
    run.risks, run.history = rows, pd.concat(history) if history else None
    run.blocks = rows.merge(pd.DataFrame({"block": range(BLOCKS)}), how="cross")
    return run


@pytest.mark.parametrize("claim", claims.CLAIMS, ids=lambda claim: str(claim.number))
def test_each_claim_can_hold_fail_be_inconclusive_and_be_not_run(claim):
    def verdict(*flaws):
        return claims.judge_one(claim, {name: world(name, flaws) for name in claim.figures}).verdict

    assert verdict(None) == "holds"
    assert verdict(claim.number) == "fails"
    assert verdict(None, claim.number) == "inconclusive"  # the seeds disagree
    assert claims.judge_one(claim, {}).verdict == "not run"


@pytest.mark.parametrize(
    ("column", "value", "reason"),
    [("risk", 1.0, "has not learned"), ("train.steps", 7, "different numbers of steps")],
)
def test_models_that_cannot_be_compared_decide_nothing(column, value, reason):
    run = world("fig3", [None])
    run.risks.loc[run.risks["task.k"] == 64, column] = value
    finding = claims.judge_one(claims.CLAIMS[2], {"fig3": run})
    assert finding.verdict == "inconclusive"
    assert reason in finding.reason


def test_a_partial_sweep_is_not_judged_and_a_diverged_model_decides_nothing():
    run = world("fig3", [None])
    run.diverged = set(run.risks["trial"])
    finding = claims.judge_one(claims.CLAIMS[2], {"fig3": run})
    assert (finding.verdict, "has diverged" in finding.reason) == ("inconclusive", True)
    run.stored.pop()
    assert claims.judge_one(claims.CLAIMS[2], {"fig3": run}).verdict == "not run"


def test_the_interval_over_blocks_has_its_textbook_width():
    run = world("fig3", [None])
    offsets = np.random.default_rng(0).normal(size=BLOCKS)
    run.blocks["risk"] += offsets[run.blocks["block"]]
    measure = Measure.of(Evidence({"fig3": run}).curve("fig3", k=4)[:, 0])
    assert measure.value == pytest.approx(1 + offsets.mean())
    assert measure.high - measure.low == pytest.approx(
        2 * 1.96 * offsets.std() / BLOCKS**0.5, rel=0.1
    )
