"""What a prompt reveals about one layer whose weights are Gaussian, for every n at once.

Each function takes the layer's true inputs and outputs [prompts, examples, width] in float64, and
gives the mean and variance of each neuron's pre-activation at query n, after examples 0 to n - 1.
The query's own input may be uncertain, as it is deeper in a composed prediction.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from cotsweep.system.lazy import torch

# An input whose squared distance from the earlier ones' span is below this share of its squared
# norm tells nothing new: chains are drawn in fp32.
SPANNED = 1e-9
SWEEPS = 2


class Belief(NamedTuple):
    """Independent coordinates [prompts, examples, width]."""

    mean: torch.Tensor
    variance: torch.Tensor

    @classmethod
    def certain(cls, values: torch.Tensor) -> Belief:
        return cls(values, torch.zeros_like(values))


def linear(
    inputs: torch.Tensor, outputs: torch.Tensor, query: Belief, prior: float = 1.0
) -> Belief:
    """Minimum-norm least squares, which is the posterior mean, by Gram-Schmidt over examples."""
    prompts, examples, width = inputs.shape
    weights = inputs.new_zeros(prompts, outputs.shape[-1], width)
    unknown = torch.eye(width, dtype=inputs.dtype).repeat(prompts, 1, 1)  # projects off the span
    belief = Belief.certain(outputs.new_zeros(outputs.shape))
    for n in range(examples):
        asked, spread = query.mean[:, n, None], query.variance[:, n, None]  # [prompts, 1, width]
        second_moment = weights.square() + prior * unknown.diagonal(dim1=1, dim2=2)[:, None]
        belief.mean[:, n] = (weights * asked).sum(-1)
        belief.variance[:, n] = (prior * (asked @ unknown) * asked + second_moment * spread).sum(-1)
        x = inputs[:, n, None]
        new = x @ unknown
        size = new.square().sum(-1, keepdim=True)
        gain = torch.where(size > SPANNED * x.square().sum(-1, keepdim=True), new / size, 0)
        weights.addcmul_(outputs[:, n, :, None] - (weights * x).sum(-1, keepdim=True), gain)
        unknown.addcmul_(new.mT, gain, value=-1)
    return belief


def least_squares(inputs: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
    """Each example's output, as predicted by the minimum-norm fit to the examples before it."""
    return linear(inputs, outputs, Belief.certain(inputs)).mean


class _Neurons:
    """Gaussian beliefs about unsolved ReLU neurons. The neuron is the last axis everywhere.

    A positive output is an equation, absorbed exactly. A zero is the inequality w.x <= 0, which
    expectation propagation (Minka, 2001) stands in for with a Gaussian factor that it refits.
    """

    def __init__(self, count: int, width: int, prior: float) -> None:
        self.prior = prior
        self.index = torch.arange(count)
        self.mean = torch.zeros(width, count, dtype=torch.float64)
        self.covariance = prior * torch.eye(width).double()[..., None].repeat(1, 1, count)
        self.zeros_seen = torch.zeros(count, dtype=torch.int64)
        # For each zero, in order: its input, then its factor's precision and precision * mean.
        self.factors: list[torch.Tensor] = []

    def along(
        self, x: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
        """Covariance with w.x; its mean and variance; and whether it is still unknown."""
        spread = (self.covariance * x[:, None]).sum(0)
        variance = (spread * x).sum(0)
        unknown = variance > SPANNED * self.prior * x.square().sum(0)
        return spread, (self.mean * x).sum(0), variance, unknown

    def _move(
        self, spread: torch.Tensor, shift: torch.Tensor, shrink: torch.Tensor, where: torch.Tensor
    ) -> None:
        self.mean.addcmul_(spread, torch.where(where, shift, 0))
        self.covariance.addcmul_(spread[:, None], spread * torch.where(where, shrink, 0), value=-1)

    def observe(self, x: torch.Tensor, output: torch.Tensor) -> None:
        spread, mean, variance, unknown = self.along(x)
        self._move(spread, (output - mean) / variance, 1 / variance, unknown & (output > 0))
        silent = output <= 0
        if int((self.zeros_seen + silent).max()) > len(self.factors):
            self.factors.append(x.new_zeros(len(x) + 2, x.shape[1]))
        for slot in self.zeros_seen[silent].unique().tolist():
            self.factors[slot][:-2] += x * (silent & (self.zeros_seen == slot))
        self.zeros_seen += silent

    def refit(self, factor: torch.Tensor) -> None:
        x, precision, pull = factor[:-2], factor[-2], factor[-1]
        spread, mean, variance, unknown = self.along(x)
        # The belief about w.x without this factor, then that belief cut off at zero.
        rest_variance = variance / (1 - precision * variance)
        rest_mean = rest_variance * (mean / variance - pull)
        deviation = rest_variance.sqrt()
        z = (-rest_mean / deviation).clamp(-30, 30)
        hazard = math.sqrt(2 / math.pi) / torch.special.erfcx(-z / math.sqrt(2))
        cut_mean = rest_mean - deviation * hazard
        cut_variance = rest_variance * (1 - hazard * (hazard + z))
        usable = unknown & (cut_variance > 0)
        shrink = (variance - cut_variance) / variance**2
        self._move(spread, (cut_mean - mean) / variance, shrink, usable)
        new_pull = cut_mean / cut_variance - rest_mean / rest_variance
        factor[-2] = torch.where(usable, 1 / cut_variance - 1 / rest_variance, precision)
        factor[-1] = torch.where(usable, new_pull, pull)

    def drop_solved(self) -> None:
        keep = (self.covariance.diagonal().sum(-1) > SPANNED * self.prior).nonzero()[:, 0]
        if len(keep) < len(self.index):
            self.index, self.zeros_seen = self.index[keep], self.zeros_seen[keep]
            self.mean, self.covariance = self.mean[:, keep], self.covariance[..., keep]
            slots = int(self.zeros_seen.max()) if len(keep) else 0
            self.factors = [factor[:, keep] for factor in self.factors[:slots]]


def rectified(inputs: torch.Tensor, outputs: torch.Tensor, query: Belief, prior: float) -> Belief:
    """For outputs relu(W x), where each neuron's posterior is a Gaussian cut down to a polytope."""
    from cotsweep.native import build as native

    kernels = native.library("posterior", WIDTH=inputs.shape[-1])
    if kernels is None:
        return rectified_in_torch(inputs, outputs, query, prior)
    belief = Belief.certain(outputs.new_zeros(outputs.shape))
    given = [t.contiguous() for t in (inputs, outputs, *query, inputs.new_tensor(prior))]
    native.call(kernels.rectified, *given, *belief, *outputs.shape)
    return belief


def rectified_in_torch(
    inputs: torch.Tensor, outputs: torch.Tensor, query: Belief, prior: float
) -> Belief:
    prompts, examples, count = outputs.shape
    neurons = _Neurons(prompts * count, inputs.shape[-1], prior)
    weights = inputs.new_zeros(prompts * count, inputs.shape[-1])
    belief = Belief.certain(outputs.new_zeros(outputs.shape))
    for n in range(examples):
        by_prompt = weights.view(prompts, count, -1)
        belief.mean[:, n] = (by_prompt * query.mean[:, n, None]).sum(-1)
        belief.variance[:, n] = (by_prompt.square() * query.variance[:, n, None]).sum(-1)
        if not len(neurons.index):
            continue
        prompt, neuron = neurons.index // count, neurons.index % count
        _, _, variance, _ = neurons.along(query.mean[prompt, n].T.contiguous())
        from_input = (neurons.covariance.diagonal() * query.variance[prompt, n]).sum(-1)
        belief.variance[prompt, n, neuron] += variance + from_input
        neurons.observe(inputs[prompt, n].T.contiguous(), outputs[prompt, n, neuron])
        weights[neurons.index] = neurons.mean.T
        neurons.drop_solved()
        for factor in neurons.factors[::-1] * SWEEPS:
            neurons.refit(factor)
        weights[neurons.index] = neurons.mean.T
    return belief
