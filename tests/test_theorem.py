from pathlib import Path

import pytest
import torch
from torch.nn.functional import leaky_relu, pad

import cotsweep
from cotsweep.tasks.base import draw
from cotsweep.tasks.relu_mlp import ReluMlp
from cotsweep.tasks.sampling import seeded
from cotsweep.tasks.solvers import theorem

TASKS = [
    ReluMlp(d=3, widths=widths, activation="leaky_relu", slope=0.4)
    for widths in [(4,), (2, 4), (4, 3, 2)]
]


def problem(task, n=9):
    chain = [step.double() for step in draw(task, 4, n + 1, seeded("theorem"))]
    return theorem.ConstructedTransformer(task), [s[:, :n] for s in chain], [s[:, n] for s in chain]


def through(layers, stream):
    for layer in layers:
        stream = layer(stream)
    return stream


@pytest.mark.parametrize("task", TASKS)
def test_the_filter_keeps_one_layers_pairs_and_the_query(task):
    built, examples, test = problem(task)
    for layer in task.layers:
        stream = through(built.filtering, built.embed(examples, test[:layer]))
        inputs, outputs = torch.zeros(2, *stream.shape[:2], 4, dtype=torch.float64)
        kept = slice(1 + layer, 1 + 9 * len(examples), len(examples))
        inputs[:, kept], outputs[:, kept] = (
            pad(s, (0, 4 - s.shape[-1])) for s in examples[layer - 1 : layer + 1]
        )
        queries = inputs.clone()
        queries[:, -1, : test[layer - 1].shape[-1]] = test[layer - 1]
        for slot, expected in {"key": inputs, "residual": outputs, "query": queries}.items():
            assert (stream @ built.slots[slot] - expected).abs().max() < 1e-8


@pytest.mark.parametrize("task", TASKS)
def test_it_agrees_with_explicit_gradient_descent(task):
    built, examples, test = problem(task)
    step = test[0]
    for layer in task.layers:
        x, slope = examples[layer - 1], task.slope if layer < task.depth else 1.0
        targets = leaky_relu(examples[layer], 1 / slope)
        # The transformer sets its own rate, from a piecewise-linear estimate of the trace.
        stream = through(built.filtering + built.preparing, built.embed(examples, test[:layer]))
        trace = (stream[:, -1] @ built.slots["log_trace"]).exp()[..., None]
        assert (trace.flatten() / x.square().sum((1, 2))).tolist() == pytest.approx(
            [1.04] * 4, abs=0.1
        )
        weights = torch.zeros(4, x.shape[-1], targets.shape[-1], dtype=torch.float64)
        for _ in range(60):
            weights -= theorem.RATE / trace * x.mT @ (x @ weights - targets)
        step = leaky_relu(step[:, None] @ weights, slope)[:, 0]
    assert (built.predict(examples, test[0], 60) - step).abs().max() < 1e-6


def test_it_is_exact_from_max_d_k_examples_on():
    errors = {}
    for n in (2, 12):
        built, examples, test = problem(ReluMlp(d=3, k=2, activation="leaky_relu", slope=0.5), n)
        errors[n] = (built.predict(examples, test[0], 600) - test[-1]).abs().max()
    assert errors[12] < 1e-3 < 0.05 < errors[2]


def test_it_is_a_predictor_with_a_figure_and_trains_nothing(cli):
    ended = cli("run", "theorem1", "--scale", "smoke")
    assert (ended.status, "does not fit" in ended.out) == (0, False)
    risks = cotsweep.load("results")
    assert {"theorem1", "bayes"} <= set(risks["predictor"]) <= set(risks["predictor"]) - {"model"}
    assert Path("results/figures/theorem1-smoke.png").exists()
    for command in ("plan", "status"):
        assert cli(command, "theorem1").status == 0
