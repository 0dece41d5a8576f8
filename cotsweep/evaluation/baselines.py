"""Estimators that know the task, run on the same prompts as the models."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from cotsweep.config.settings import EvalConfig
from cotsweep.evaluation.curves import CurveKey, Curves
from cotsweep.evaluation.prompts import (
    CHUNK,
    Prompts,
    chunk_generator,
    evaluation_chunks,
    input_scales,
)
from cotsweep.tasks.base import Task
from cotsweep.tasks.deep_linear import DeepLinear
from cotsweep.tasks.relu_mlp import ReluMlp
from cotsweep.tasks.sampling import (
    Chain,
    activate,
    deactivate,
    mlp_weights,
    normal,
    pool_of,
    seeded,
    squared_error,
    weight_variance,
)
from cotsweep.tasks.solvers import posterior
from cotsweep.tasks.solvers.descent import descend_on_relu
from cotsweep.tasks.solvers.posterior import Belief
from cotsweep.tasks.solvers.theorem import ConstructedTransformer

Errors = Iterator[tuple[CurveKey, Tensor]]  # squared errors [prompts, n]
DESCENT_NEURONS = 2
PENALTIES = {"ridge": 1.0, "least_squares": 1e-6}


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


def ridge(inputs: Tensor, outputs: Tensor, queries: Tensor, penalty: float) -> Tensor:
    """Predictions at queries [..., prompts, n, width] from the examples before n, recursively."""
    prompts, examples, width = inputs.shape
    weights = inputs.new_zeros(prompts, outputs.shape[-1], width)
    inverse = torch.eye(width, dtype=inputs.dtype).repeat(prompts, 1, 1) / penalty
    predictions = []
    for n in range(examples):
        predictions.append((weights * queries[..., n, None, :]).sum(-1))
        x = inputs[:, n, None]
        spread = x @ inverse
        gain = spread / (1 + (spread * x).sum(-1, keepdim=True))
        weights.addcmul_(outputs[:, n, :, None] - (weights * x).sum(-1, keepdim=True), gain)
        inverse.addcmul_(spread.mT, gain, value=-1)
    return torch.stack(predictions, dim=-2)


def _ridge_errors(name: str, true: Chain, shown: Chain, composed: bool = True) -> Errors:
    """A linear fit of each step to the one before, which assumes nothing of the task."""
    fed_back = true[0]
    for layer in range(1, len(true)):
        queries = torch.stack([true[layer - 1], fed_back])
        alone, fed_back = ridge(shown[layer - 1], shown[layer], queries, PENALTIES[name])
        yield CurveKey(name, "per_layer", layer), squared_error(alone, true[layer])
    if composed:
        yield CurveKey(name, "composed", layer), squared_error(fed_back, true[-1])


def _descent_errors(task: ReluMlp, prompts: Prompts, settings: EvalConfig, chunk: int) -> Errors:
    """Neurons are alike, so a few are fitted and their error is scaled up to the layer."""
    x, scales = prompts.true[0], input_scales(task.d, settings)
    outputs, shown = (chain[1][..., :DESCENT_NEURONS] for chain in prompts)
    true = mlp_weights(task, CHUNK, chunk_generator(settings, chunk))[0][: len(x), :DESCENT_NEURONS]
    start = normal(seeded("descent", settings.seed, chunk), CHUNK, *true.shape[1:])[: len(x)] * 1e-3
    fitted = descend_on_relu(
        x / scales.max(), shown / scales.max(), start
    )  # its rate suits N(0, I)
    error = (fitted * x[:, :, None]).sum(-1).relu() - outputs
    # Over fresh queries, E relu(w.x) is the deviation of w.x over sqrt(2 pi).
    bias = (fitted * scales).norm(dim=-1) - (true * scales).norm(dim=-1)[:, None]
    centred = error - bias / math.sqrt(2 * math.pi)
    for name, miss in {"relu_descent": error, "relu_descent_centred": centred}.items():
        yield CurveKey(name, "per_layer", 1), miss.square().mean(-1) * task.hidden[0]


def _theorem_errors(task: ReluMlp, true: Chain, shown: Chain, descent_steps: int) -> Errors:
    transformer = ConstructedTransformer(task)
    answers = [
        transformer.predict([step[:, :n] for step in shown], true[0][:, n], descent_steps)
        for n in range(true[0].shape[1])
    ]
    errors = squared_error(torch.stack(answers, dim=1), true[-1])
    yield CurveKey("theorem1", "composed", task.depth), errors


def _errors(task: Task, prompts: Prompts, settings: EvalConfig, chunk: int) -> Errors:
    true, shown = ([step.double() for step in chain] for chain in prompts)
    yield from _ridge_errors("ridge", true, shown)
    # The exact estimators take each step for the truth, so they are no limit on corrupted prompts.
    if isinstance(task, DeepLinear) and not settings.corrupts:
        yield from _linear_errors(task, true)
    elif isinstance(task, ReluMlp) and not settings.corrupts:
        yield from _mlp_errors(task, true)
    else:
        yield from _ridge_errors("least_squares", true, shown, composed=False)
    if isinstance(task, ReluMlp) and task.activation == "relu":
        yield from _descent_errors(task, prompts, settings, chunk)
    if isinstance(task, ReluMlp) and settings.descent_steps:
        yield from _theorem_errors(task, true, shown, settings.descent_steps)


def evaluate_baselines(task: Task, settings: EvalConfig, curves: Curves) -> Iterator[float]:
    """Fills `curves`, yielding the share done."""
    for chunk, prompts in enumerate(evaluation_chunks(task, settings)):
        for key, errors in _errors(task, prompts, settings, chunk):
            curves.add(key, errors.numpy() / task.d)
        yield chunk * CHUNK / settings.prompts
