"""Estimators that know the task, run on the same prompts as the models."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Generator, Tensor

from cotsweep.core import posterior
from cotsweep.core.descent import descend_on_relu
from cotsweep.core.posterior import Belief
from cotsweep.core.tasks import (
    CHUNK,
    Chain,
    activate,
    deactivate,
    evaluation_chunks,
    evaluation_generators,
    mlp_weights,
    normal,
    pool_of,
    seeded,
    squared_error,
    weight_variance,
)
from cotsweep.curves import CurveKey, Curves
from cotsweep.spec import DeepLinear, Eval, ReluMlp, Task

Errors = Iterator[tuple[CurveKey, Tensor]]  # squared errors [prompts, n]
DESCENT_NEURONS = 2


def least_squares(inputs: Tensor, outputs: Tensor) -> Tensor:
    return posterior.linear(inputs, outputs, Belief.certain(inputs)).mean


def _after_activation(task: ReluMlp, before: Belief) -> Belief:
    """The moments of activate(z) for a Gaussian z."""
    mean, deviation = before.mean, before.variance.clamp_min(1e-24).sqrt()
    if task.activation == "tanh":
        nodes, weights = np.polynomial.hermite_e.hermegauss(32)
        first, second = torch.zeros_like(mean), torch.zeros_like(mean)
        for node, weight in zip(nodes, weights / weights.sum(), strict=True):
            value = activate(task, mean + deviation * node)
            first, second = first + weight * value, second + weight * value**2
    else:
        slope, z = task.slope if task.activation == "leaky_relu" else 0.0, mean / deviation
        above, bump = (
            torch.special.ndtr(z),
            deviation * torch.exp(-z * z / 2) / math.sqrt(2 * math.pi),
        )
        power = mean**2 + deviation**2
        first = slope * mean + (1 - slope) * (mean * above + bump)
        second = slope**2 * power + (1 - slope**2) * (power * above + mean * bump)
    return Belief(first, (second - first**2).clamp_min(0))


def bayes_layer(task: ReluMlp, chain: Chain, layer: int, query: Belief) -> Belief:
    inputs, outputs = chain[layer - 1], chain[layer]
    if layer == task.depth:
        return posterior.linear(inputs, outputs, query)
    prior = weight_variance(task, outputs.shape[-1])
    if task.activation == "relu":
        return _after_activation(task, posterior.rectified(inputs, outputs, query, prior))
    return _after_activation(
        task, posterior.linear(inputs, deactivate(task, outputs), query, prior)
    )


def _mlp_errors(task: ReluMlp, chain: Chain) -> Errors:
    composed = Belief.certain(chain[0])
    for layer in task.layers:
        alone = bayes_layer(task, chain, layer, Belief.certain(chain[layer - 1]))
        composed = alone if layer == 1 else bayes_layer(task, chain, layer, composed)
        errors = squared_error(alone.mean, chain[layer])
        yield CurveKey("bayes", "per_layer", layer), errors
    yield CurveKey("least_squares", "per_layer", task.depth), errors
    yield CurveKey("bayes", "composed", task.depth), squared_error(composed.mean, chain[-1])


def pool_posterior(pool: Tensor, inputs: Tensor, outputs: Tensor) -> Tensor:
    """The mean [prompts, n, d, d] of the pool's matrices that fit the examples before each n."""
    misfit = squared_error(inputs[:, None] @ pool.mT, outputs[:, None])  # [prompts, pool, n]
    wrong = misfit > posterior.SPANNED * inputs.square().sum(-1)[:, None]
    fits = (wrong.cumsum(-1) == wrong).to(pool.dtype)
    return torch.einsum("bpn,pij->bnij", fits / fits.sum(1, keepdim=True), pool)


def _linear_errors(task: DeepLinear, chain: Chain) -> Errors:
    composed = chain[0]
    for layer in task.layers:
        inputs, outputs = chain[layer - 1], chain[layer]
        mean = pool_posterior(pool_of(task).double(), inputs, outputs)
        composed = (mean @ composed[..., None])[..., 0]
        alone, fitted = (mean @ inputs[..., None])[..., 0], least_squares(inputs, outputs)
        yield CurveKey("bayes", "per_layer", layer), squared_error(alone, outputs)
        yield CurveKey("least_squares", "per_layer", layer), squared_error(fitted, outputs)
    fitted = least_squares(chain[0], chain[-1])
    yield CurveKey("bayes", "composed", task.depth), squared_error(composed, chain[-1])
    yield CurveKey("least_squares", "composed", task.depth), squared_error(fitted, chain[-1])


def _descent_errors(chain: Chain, true: Tensor, generator: Generator) -> Errors:
    """Neurons are alike, so a few are fitted and their error is scaled up to the layer."""
    x, outputs, true = chain[0], chain[1][..., :DESCENT_NEURONS], true[:, :DESCENT_NEURONS]
    start = normal(generator, CHUNK, *true.shape[1:])[: len(x)] * 1e-3
    fitted = descend_on_relu(x, outputs, start)
    error = (fitted * x[:, :, None]).sum(-1).relu() - outputs
    # Over fresh queries, E relu(w.x) = |w| / sqrt(2 pi).
    bias = (fitted.norm(dim=-1) - true.norm(dim=-1)[:, None]) / math.sqrt(2 * math.pi)
    for name, centred in {"relu_descent": error, "relu_descent_centred": error - bias}.items():
        yield CurveKey(name, "per_layer", 1), centred.square().mean(-1) * chain[1].shape[-1]


def evaluate_baselines(task: Task, settings: Eval, curves: Curves) -> Iterator[float]:
    """Fills `curves`, yielding the share done."""
    chunks = zip(evaluation_chunks(task, settings), evaluation_generators(settings), strict=True)
    for index, (chain, same_draw) in enumerate(chunks):
        exact = [step.double() for step in chain]
        results: list[tuple[CurveKey, Tensor]] = []
        if isinstance(task, DeepLinear):
            results += _linear_errors(task, exact)
        if isinstance(task, ReluMlp):
            results += _mlp_errors(task, exact)
        if isinstance(task, ReluMlp) and task.activation == "relu":
            true = mlp_weights(task, CHUNK, same_draw)[0][: len(chain[0])]
            results += _descent_errors(chain, true, seeded("descent", settings.seed, index))
        for key, errors in results:
            curves.add(key, errors.numpy() / task.d)
        yield index * CHUNK / settings.prompts
