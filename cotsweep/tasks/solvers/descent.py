"""Gradient descent on the squared error of single ReLU neurons, for every n at once."""

import math

import torch
from torch import Tensor

from cotsweep.native import build as native

STEPS = 400


def _rates(examples: int, d: int) -> Tensor:
    """For each n, one over the usual largest eigenvalue of X'X."""
    return (torch.arange(examples).sqrt() + math.sqrt(d)) ** -2


def descend_on_relu(x: Tensor, outputs: Tensor, start: Tensor) -> Tensor:
    """Weights [prompts, n, neurons, d], fitted from `start` [prompts, neurons, d] to n examples."""
    kernels = native.library("descent", WIDTH=x.shape[-1])
    if kernels is None:
        return descend_in_torch(x, outputs, start)
    fitted = x.new_empty(*outputs.shape, x.shape[-1])
    given = [t.contiguous() for t in (x, outputs, start, _rates(*x.shape[1:]))]
    native.call(kernels.descend, *given, fitted, *outputs.shape, STEPS)
    return fitted


def descend_in_torch(x: Tensor, outputs: Tensor, start: Tensor) -> Tensor:
    _, examples, d = x.shape
    rate = _rates(examples, d)[:, None, None] * torch.ones(examples, examples).tril(-1)[:, None]
    weights = start[:, None].repeat(1, examples, 1, 1)
    flat = weights.flatten(1, 2)
    for _ in range(STEPS):
        z = (flat @ x.mT).unflatten(1, (examples, -1))  # [prompts, n, neurons, examples]
        flat.baddbmm_(((outputs.mT[:, None] - z) * (z > 0) * rate).flatten(1, 2), x)
    return weights
