"""Training on a finite pool of functions, and testing on another task."""

import pytest
import torch
from helpers import ROOT, filled

import cotsweep
from cotsweep.config.settings import EvalConfig
from cotsweep.evaluation.evaluate import evaluate_baselines
from cotsweep.evaluation.prompts import evaluation_chunks
from cotsweep.sweep import load_sweeps
from cotsweep.sweep.jobs import registry_for
from cotsweep.training.batches import training_batch

STUDY = ROOT / "examples/diversity"


@pytest.fixture
def noisy(tiny):
    """The job of a noisy linear task with d = 2, on a pool of three functions."""

    def job(settings=""):
        code = f"code: [{STUDY}/noisy.py, {STUDY}/estimators.py]\n"
        text = "set: {mode: icl, task: {kind: noisy_linear, d: 2}, train.pool: 3}\n"
        return load_sweeps([tiny(f"{code}{text}pin: {{{settings}}}")])[0].jobs[0]

    return job


def functions(x, y):
    """The distinct linear maps among the prompts."""
    weights = torch.linalg.lstsq(x, y).solution[..., 0]
    repeats = (torch.cdist(weights, weights) < 0.02).tril(-1).any(1)
    return sorted(weights[~repeats].tolist())


def test_training_and_evaluation_share_the_pool_but_not_its_examples(noisy):
    exact = "task.variance: 1e-4, train: {examples: 40, batch: 40, curriculum: none}"
    job = noisy(exact)
    x, y = training_batch(job.trial, 0, torch.device("cpu")).targets
    ((tested, _),) = evaluation_chunks(job.trial.task, job.evals[0])
    assert len(functions(x, y)) == 3
    torch.testing.assert_close(functions(*tested), functions(x, y), atol=0.02, rtol=0)
    assert len(x[:, 0, 0].unique()) == 40

    for settings, expected in [("eval.fresh: true", 20), ("train.pool: 1", 1)]:
        other = noisy(f"{exact}, {settings}")
        ((chain, _),) = evaluation_chunks(other.trial.task, other.evals[0])
        assert len(functions(*chain)) == expected


def test_label_noise_is_fresh_in_every_prompt_of_one_function(noisy):
    job = noisy("train.pool: 1, eval.prompts: 64")
    (((x, y), _),) = evaluation_chunks(job.trial.task, job.evals[0])
    residuals = y - x @ torch.linalg.lstsq(x.flatten(0, 1), y.flatten(0, 1)).solution
    assert residuals.var(0).mean() == pytest.approx(0.25, rel=0.2)


def test_each_bayes_estimator_is_the_best_on_its_own_functions(noisy):
    def risks(settings):
        job = noisy(f"eval.prompts: 640, {settings}")
        registry = registry_for(job, job.evals[0])
        curves = filled(
            lambda *a: evaluate_baselines(*a, registry=registry), job.trial.task, *job.evals
        )
        return [curves[name, "composed", 1].risk[1:] for name in ("pool_bayes", "ridge_bayes")]

    pool, ridge = risks("train.pool: 1")
    assert pool.mean() == pytest.approx(0.25 / 2, rel=0.1)  # the noise alone
    assert (pool < ridge).all()
    pool, ridge = risks("eval.fresh: true")
    assert (pool > ridge).all()


def test_one_model_is_tested_on_its_pool_on_fresh_functions_and_on_another_task(cli, tiny, steps):
    grid = "grid: [{eval.fresh: [false, true]}, {eval.fresh: true, eval.task.activation: tanh}]"
    assert cli("run", tiny("set: {train.pool: 2}\n" + grid)).status == 0
    assert len(steps) == 6
    assert cotsweep.load("results")["eval"].nunique() == 1
    rows = cotsweep.load("results", perturbed=True).query("probe == 'composed' and n == 4")
    assert rows.query("predictor == 'model'")["risk"].nunique() == 3
    assert set(rows.query("predictor == 'bayes'")["eval.fresh"]) == {True}

    changed = rows.query("`eval.task.activation` == 'tanh' and predictor == 'ridge'")
    task = load_sweeps([tiny("set: {task.activation: tanh}")])[0].jobs[0].trial.task
    alone = filled(evaluate_baselines, task, EvalConfig(prompts=20, examples=4))
    assert changed["risk"].item() == pytest.approx(alone["ridge", "composed", 2].risk[4])


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("eval.task.k: 5", "must keep the steps as the model knows them"),
        ("eval.task.kind: deep_linear", "may change fields of the task"),
        ("eval.task.activation: relo", "relu"),
    ],
)
def test_a_test_task_that_the_model_cannot_take_is_refused(cli, tiny, setting, words):
    status, _, err = cli("plan", tiny(f"set: {{{setting}}}"))
    assert status == 2
    assert words in err
