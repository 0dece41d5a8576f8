import functools
import math

import numpy as np
import pytest
import torch
from helpers import filled

from cotsweep.config.settings import EvalConfig
from cotsweep.evaluation.baselines.direct import NearestNeighbours
from cotsweep.evaluation.baselines.linear import ridge
from cotsweep.evaluation.evaluate import evaluate_baselines
from cotsweep.tasks.base import draw
from cotsweep.tasks.deep_linear import DeepLinear
from cotsweep.tasks.relu_mlp import ReluMlp
from cotsweep.tasks.sampling import seeded
from cotsweep.tasks.solvers import descent, posterior

DIRECT = ("direct_least_squares", "nearest_neighbours", "averaging")
REFERENCE_ERROR = 0.006  # of the independent Monte Carlo estimates below


@functools.cache
def curves(task, prompts=3000, examples=32, **more):
    return filled(evaluate_baselines, task, EvalConfig(prompts=prompts, examples=examples, **more))


def assert_near(curve, expected):
    for n, value in expected.items():
        margin = 3 * math.hypot(curve.stderr[n], min(REFERENCE_ERROR, value / 10)) + 3e-4
        assert curve.risk[n] == pytest.approx(value, abs=margin), f"n = {n}"


@pytest.mark.parametrize(
    ("k", "fitted", "composed"),
    [
        (4, [0.690, 0.450, 0.101, 0.004, 0, 0], [0.479, 0.249, 0.019, 0.0003]),
        (16, [0.817, 0.688, 0.495, 0.242, 0, 0], [0.557, 0.310, 0.019, 0.0003]),
        (64, [0.849, 0.751, 0.607, 0.420, 0.219, 0.077], [0.593, 0.397, 0.171, 0.088]),
    ],
)
def test_relu_mlp_agrees_with_the_reference_values(k, fitted, composed):
    found = curves(ReluMlp(k=k), prompts={4: 6000, 16: 3000, 64: 1000}[k])
    assert_near(
        found["least_squares", "per_layer", 2], dict(zip((1, 2, 4, 8, 16, 32), fitted, strict=True))
    )
    assert_near(found["bayes", "composed", 2], dict(zip((5, 10, 20, 30), composed, strict=True)))
    assert_near(
        found["bayes", "per_layer", 1],
        {0: 1 - 1 / math.pi, 5: 0.462, 10: 0.248, 20: 0.019, 30: 0.0003},
    )


def test_descent_on_one_relu_follows_the_reference_trend():
    found = curves(ReluMlp(k=4), prompts=6000)
    plain, centred, bayes = (
        found[name, "per_layer", 1].risk[[5, 10, 20, 30]]
        for name in ("relu_descent", "relu_descent_centred", "bayes")
    )
    assert plain == pytest.approx([0.734, 0.458, 0.078, 0.003], abs=0.06)
    assert centred == pytest.approx([0.575, 0.392, 0.072, 0.003], abs=0.06)
    assert (plain > centred)[:2].all()
    assert (centred > bayes).all()


def test_deep_linear_agrees_with_the_closed_forms():
    found = curves(DeepLinear(), examples=7)
    assert_near(found["least_squares", "composed", 6], {n: max(0, 1 - n / 5) for n in range(8)})
    assert_near(found["bayes", "composed", 6], {0: 0.999, 1: 0, 7: 0})
    assert found["bayes", "per_layer", 3].risk[0] == pytest.approx(0.75, abs=0.08)


def test_the_direct_baselines_agree_with_the_closed_forms_of_a_linear_map():
    found = curves(DeepLinear(), examples=7)  # y is x turned, and d = 5
    fitted, averaged = (found[name, "composed", 6] for name in DIRECT[::2])
    assert_near(fitted, {n: max(0, 1 - n / 5) for n in range(8)})
    assert_near(averaged, {0: 1} | {n: 6 / n for n in range(1, 8)})


def test_nearest_neighbours_equal_a_search_for_every_n():
    x, y, queries = np.random.default_rng(0).normal(size=(3, 9, 2))
    found = NearestNeighbours().predict(*(torch.tensor(a)[None] for a in (x, y, queries)))[0]
    nearest = [np.linalg.norm(x[:n] - queries[n], axis=1).argsort()[:3] for n in range(1, 9)]
    np.testing.assert_allclose(found, [[0, 0], *(y[rows].mean(0) for rows in nearest)])


@pytest.mark.parametrize("activation", ["leaky_relu", "tanh"])
def test_an_invertible_activation_is_solved_by_as_many_examples_as_inputs(activation):
    risk = curves(ReluMlp(d=4, k=3, depth=3, activation=activation, slope=0.3), 200, 9)[
        "bayes", "composed", 3
    ].risk
    assert risk[2] > 0.05 > 1e-3 > risk[6:].max()


@pytest.mark.parametrize("penalty", [1.0, 1e-6])
def test_ridge_equals_solving_afresh_for_every_n(penalty):
    x, y = np.random.default_rng(0).normal(size=(2, 12, 4))
    found = ridge(*(torch.tensor(a)[None] for a in (x, y, x)), penalty)[0]
    slow = [
        x[n] @ np.linalg.solve(x[:n].T @ x[:n] + penalty * np.eye(4), x[:n].T @ y[:n])
        for n in range(12)
    ]
    np.testing.assert_allclose(found, slow, atol=1e-6)


def test_baselines_face_the_corrupted_prompts_and_claim_no_limit_there():
    clean, noisy = (curves(DeepLinear(depth=2), 400, 20, noise=noise) for noise in (0, 0.5))
    assert {key.predictor for key in noisy} == {"ridge", "least_squares", *DIRECT}
    # Least squares with noisy targets has risk noise^2 d / (n - d - 1).
    assert_near(noisy["least_squares", "per_layer", 1], {20: 0.25 * 5 / 14})
    assert noisy["ridge", "composed", 2].risk[20] > 3 * clean["ridge", "composed", 2].risk[20]


def test_risks_scale_with_the_inputs():
    plain, scaled = (curves(ReluMlp(d=4, k=2), 64, 8, input_scale=scale) for scale in (1, 4))
    for name in ("bayes", "relu_descent_centred"):
        key = name, "per_layer", 1
        assert scaled[key].risk == pytest.approx(16 * plain[key].risk, rel=1e-3)


def test_the_compiled_solvers_equal_those_in_torch():
    x, s, _ = draw(ReluMlp(d=4, k=3), 5, 14, seeded(0))
    start = torch.full((5, 3, 4), 1e-3)
    torch.testing.assert_close(
        descent.descend_on_relu(x, s, start),
        descent.descend_in_torch(x, s, start),
        atol=1e-3,
        rtol=1e-3,
    )
    given = x.double(), s.double(), posterior.Belief(x.double(), x.double().square()), 2 / 3
    torch.testing.assert_close(
        tuple(posterior.rectified(*given)),
        tuple(posterior.rectified_in_torch(*given)),
        atol=1e-4,
        rtol=1e-4,
    )
