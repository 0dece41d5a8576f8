"""Each claim against made-up curves: a world in which all hold, and for each a flaw in it."""

import functools

import numpy as np
import pandas as pd
import pytest

from cotsweep.config.settings import BLOCKS
from cotsweep.models.trial import baseline_id
from cotsweep.report import claims, page
from cotsweep.report.claims import convergence
from cotsweep.report.claims.evidence import Evidence
from cotsweep.report.claims.statistics import examples_needed, smoothed
from cotsweep.report.claims.verdicts import Check, Measure
from cotsweep.report.selection import Selection
from cotsweep.store import Request, Store
from cotsweep.sweep import load_sweeps
from cotsweep.sweep.names import SHAPE, flat_config

STEPS = np.linspace(0, 500_000, 101)
READ = ("mode", "seed", "task.", "train.steps", *SHAPE)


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
    if trial.mode == "cot_i":
        yield "model", "blind", 2, (composed + floor["cot_i"]) * (1.05 if flaw == "blind" else 2)
    if trial.mode == "cot_io":
        for probe, curve in {
            "per_layer": first,
            "y_zero": first + 0.05 * (flaw == 14),
            "y_random": first,
            "filtered_control": 1 + 0 * n,
        }.items():
            yield "model", probe, 1, curve
        yield "model", "per_layer", 2, second
        limit = np.exp(-2 * n / (16 if flaw == "bayes" and k == 64 else k))
        yield "bayes", "per_layer", 1, np.exp(-n / d)
        yield "bayes", "per_layer", 2, limit
        yield "bayes", "composed", 2, np.maximum(np.exp(-n / d), limit)
        yield "least_squares", "per_layer", 2, np.exp(-2 * n / (k if flaw == 17 else min(k, 32)))


def linear_curves(trial, flaw):
    n = np.arange(11)
    fitted = np.maximum(0, 1 - n / 5)
    if trial.mode == "icl":
        yield "least_squares", "composed", 6, fitted
        yield "model", "composed", 6, fitted + 0.2 * (flaw == 11)
    elif trial.mode == "cot_2" and flaw == "regression":
        yield "model", "composed", 6, fitted
    else:
        yield "model", "composed", 6, (n == 0) + 0.1 * (flaw == 10)
    for layer in range(1, 7) if trial.mode == "cot_io" else ():
        yield "model", "per_layer", layer, n == 0
        yield "bayes", "per_layer", layer, (n == 0) * (0.5 if flaw == "pool" else 0.75)
        yield "model", "filtered_control", layer, 1 + 0 * n


def linear_history(trial, flaw):
    solved_at = {"cot_io": 1e5, "cot_3": 4e5 if flaw == 12 else 2e5, "cot_2": 3e5, "icl": np.inf}
    yield "model", "composed", 6, 0.8 * (solved_at[trial.mode] > STEPS)
    for layer in range(1, 7) if trial.mode == "cot_io" else ():
        end = 1e5 if layer == 1 or flaw == 13 else 5e4
        for probe in ("per_layer", "filtered"):
            yield "model", probe, layer, 0.75 * np.clip((end - STEPS) / 15_000, 0, 1)


@functools.cache
def tables(figure, flaws):
    risks, history, tasks = [], [], {}
    for seed, flaw in enumerate(flaws):
        for job in load_sweeps([figure], "paper", [f"seed={seed}"])[0].jobs:
            trial, linear = job.trial, job.trial.task.kind == "deep_linear"
            config = {
                k: v for k, v in flat_config(trial.config).items() if not isinstance(v, tuple)
            }
            config = {k: v for k, v in config.items() if k.startswith(READ)}  # wide frames are slow
            config |= {"trial": job.id, "model.size": trial.model.size, "eval.prompts": 10_000}
            tasks[job.id] = baseline_id(trial.task)
            for *key, risk in (linear_curves if linear else mlp_curves)(trial, flaw):
                labels = dict(zip(("predictor", "probe", "layer"), key, strict=True)) | config
                labels |= {"trial": tasks[job.id], "seed": 0} if key[0] == "bayes" else {}
                risks.append(
                    pd.DataFrame({"n": np.arange(len(risk)), "risk": risk * 1.0, **labels})
                )
            for *key, risk in linear_history(trial, flaw) if linear else ():
                labels = dict(zip(("predictor", "probe", "layer"), key, strict=True)) | config
                history.append(
                    pd.DataFrame({"n": 1, "step": STEPS, "risk": risk, "stderr": 1e-4, **labels})
                )
    rows = pd.concat(risks, ignore_index=True)
    rows = rows.drop_duplicates(["trial", "predictor", "probe", "layer", "n"])
    return rows, pd.concat(history) if history else None, tasks


def world(figure, flaws, scale="paper"):
    """A figure's tables with one seed for each flaw."""
    rows, history, tasks = tables(figure, tuple(flaws))
    listed = [{"id": t, "name": t, "evals": ["e"], "baselines": b} for t, b in tasks.items()]
    run = Selection(None, Request(figure, figure, scale, [], figure, 0, listed))
    run.stored, run.diverged = run.request.wanted(), set()
    run.risks, run.history = rows.copy(), history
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
    ("number", "column"), [(1, "task.d"), (2, "task.d"), (15, "task.d"), (15, "task.k")]
)
def test_a_sweep_narrowed_to_one_d_or_k_decides_nothing(number, column):
    claim = claims.CLAIMS[number - 1]
    run = world(claim.figures[0], [None])
    run.risks = run.risks[run.risks[column] == run.risks[column].min()]
    finding = claims.judge_one(claim, {claim.figures[0]: run})
    assert (finding.verdict, f"values of {column}, not 1" in finding.reason) == ("not run", True)


def test_models_that_cannot_be_compared_decide_nothing():
    run = world("fig3", [None])
    run.risks.loc[run.risks["task.k"] == 64, "train.steps"] = 7
    finding = claims.judge_one(claims.CLAIMS[2], {"fig3": run})
    assert finding.verdict == "inconclusive"
    assert "different numbers of steps" in finding.reason


def judged(number, flaw, flaw_at_half):
    """At a scale that is not the paper's, so that convergence has to be shown."""
    claim = claims.CLAIMS[number - 1]
    runs, halves = (
        {f: world(f, [one], "fast") for f in claim.figures} for one in (flaw, flaw_at_half)
    )
    return claims.judge_one(claim, runs, halves)


def test_a_verdict_stands_only_if_half_the_training_gives_it_too():
    pairs = [(None, None), (4, 4), (None, 4), (4, None)]
    found = [judged(4, *pair).verdict for pair in pairs]
    assert found == ["holds", "fails", "undertrained", "undertrained"]
    alone = claims.judge_one(claims.CLAIMS[3], {"fig3": world("fig3", [None], "fast")})
    assert (alone.verdict, "train.steps/=2" in alone.reason) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("at_half", "now", "verdict"),
    [
        (0.1, 0.08, "fails"),
        (0.1, 0.06, "undertrained"),
        (0.005, 0.02, "undertrained"),
        (0.025, 0.005, "holds"),
    ],
)
def test_a_value_that_one_more_doubling_could_carry_across_is_undertrained(at_half, now, verdict):
    runs = [world("fig3", [None], "fast") for _ in range(2)]
    for run, distance in zip(runs, (now, at_half), strict=True):
        run.blocks.loc[run.blocks.eval("predictor == 'model' and `task.k` == 4"), "risk"] += (
            distance
        )
    finding = claims.judge_one(claims.CLAIMS[3], *({"fig3": run} for run in runs))
    assert finding.verdict == verdict
    assert finding.checks[0].halved.value == pytest.approx(at_half)


def test_a_layer_that_has_learned_only_the_mean_is_on_its_plateau():
    run = world("fig3", [None], "fast")
    wide = run.risks.eval("`task.k` == 64 and layer == 1")
    run.risks.loc[wide & run.risks.eval("predictor == 'bayes'"), "risk"] *= 0.68
    run.risks.loc[wide & run.risks.eval("predictor == 'model' and n > 0"), "risk"] = 0.6
    finding = claims.judge_one(claims.CLAIMS[2], {"fig3": run}, {"fig3": run})
    assert (finding.verdict, finding.reason[:10]) == ("undertrained", "layer 1 of")


def test_a_cot_x_model_that_has_learned_only_least_squares_is_on_its_plateau():
    found = {number: judged(number, "regression", "regression") for number in (10, 11, 12, 13)}
    assert [f.verdict for f in found.values()] == ["undertrained", "holds"] * 2
    assert found[10].deciding.measure.value == pytest.approx(0.8)
    assert "plateau" in found[10].reason
    assert judged(10, 10, 10).verdict == "fails"  # off the plateau, and yet not solved


def test_a_cot_i_model_that_ignores_its_steps_is_undertrained():
    assert judged(7, None, None).verdict == "holds"
    finding = judged(7, "blind", "blind")
    assert (finding.verdict, "does not read" in finding.reason) == ("undertrained", True)


def test_a_claim_that_bayes_or_the_scale_cannot_show_is_untestable():
    finding = judged(3, "bayes", "bayes")
    assert (finding.verdict, finding.deciding.verdict) == ("untestable", "holds")
    assert finding.deciding.bayes.value == pytest.approx(1)
    assert judged(13, "pool", "pool").verdict == "untestable"
    # Bayes is least squares, yet the claim is that the model falls short of that.
    finding = judged(17, None, None)
    assert (finding.verdict, finding.checks[-1].of_limits) == ("holds", True)


@pytest.mark.parametrize(
    ("comparison", "threshold", "low", "high", "effect"),
    [
        ("≥", 1.5, 1.2, 1.4, "smaller"),
        ("≥", 1.5, 0.7, 0.9, "reversed"),
        ("≤", 0.9, 0.93, 0.97, "smaller"),
        ("≤", 0.9, 0.98, 1.02, "absent"),
        ("≤", 0.9, 1.02, 1.04, "reversed"),
        ("≤", 0.9, 0.5, 0.6, ""),
    ],
)
def test_a_failing_effect_has_its_direction(comparison, threshold, low, high, effect):
    measure = Measure((low + high) / 2, low, high)
    assert Check("", measure, comparison, threshold, no_effect=1).effect == effect


def test_noise_does_not_solve_a_task_and_smoothing_does_not_move_n_star():
    n, noise = np.arange(101), np.random.default_rng(0).normal(0, 0.004, (200, 101))
    flat = 0.056 + np.exp(-n / 5) + noise
    assert (flat.min(1) <= 0.05).mean() > 0.9
    assert (smoothed(flat).min(1) <= 0.05).mean() < 0.05
    for scale in (5, 10, 25):
        (needed,), _ = examples_needed(np.exp(-n / scale)[None])
        assert abs(needed - np.ceil(scale * np.log(20))) <= 1


def test_the_report_finds_the_models_of_half_the_length(cli, monkeypatch):
    monkeypatch.setattr("cotsweep.cli.figures.redraw", lambda *_: ([], []))
    for length in ([], ["--set=train.steps/=2"]):
        cli("run", "fig3", "--scale=smoke", "--set=eval.probes=composed", *length)
    runs = [Selection(Store("results"), request) for request in Store("results").requests()]
    twins = convergence.halved(runs[0])
    assert twins.stored == runs[1].stored
    assert {*twins.models["train.steps"]} == {10}
    assert convergence.halved(runs[1]) is None
    assert page.latest_group([run.request for run in runs]) == [runs[0].request]
    checks = claims.as_table(claims.judge({"fig3": runs[0]}), "smoke", []).to_pandas()
    shorter = claims.as_table(claims.judge({"fig3": runs[1]}), "smoke", []).to_pandas()
    assert list(checks.query("claim == 4")["halved"]) == list(shorter.query("claim == 4")["value"])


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
