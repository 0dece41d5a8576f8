"""Draws chains. A chain is a list (x, s1, ..., y) of tensors [prompts, examples, width]."""

import functools
import math
from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn import functional

from cotsweep.config.section import digest
from cotsweep.tasks.base import Task
from cotsweep.tasks.deep_linear import DeepLinear
from cotsweep.tasks.relu_mlp import ReluMlp

Chain = list[Tensor]
TANH_SQUARED = 0.39429449  # E tanh(z)^2 for a standard normal z


def seeded(*purpose: object, device: torch.device | str = "cpu") -> Generator:
    """A generator whose stream depends on `purpose` alone."""
    return Generator(device).manual_seed(int(digest(purpose), 16) >> 1)


def normal(generator: Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=generator, device=generator.device)


def squared_error(prediction: Tensor, truth: Tensor) -> Tensor:
    return (prediction - truth).square().sum(-1)


def _inputs(generator: Generator, prompts: int, examples: int, scales: Tensor) -> Tensor:
    # Drawn last and example by example, so that a longer prompt extends a shorter one.
    x = normal(generator, examples, prompts, scales.shape[-1]).transpose(0, 1).contiguous()
    return x * scales if scales.ndim == 1 else x @ scales


def live_scales(d: int, live: int, device: torch.device | str = "cpu") -> Tensor:
    """Holds all but the first coordinates of x at zero, and keeps E|x|^2 = d."""
    return (torch.arange(d, device=device) < live) * math.sqrt(d / live)


def subspace_scales(d: int, rank: int, prompts: int, generator: Generator) -> Tensor:
    """Confines each prompt's x to a random subspace of its own, and keeps E|x|^2 = d."""
    basis = torch.linalg.qr(normal(generator, prompts, d, rank))[0]
    return basis @ basis.mT * math.sqrt(d / rank)


def weight_variance(task: ReluMlp, outputs: int) -> float:
    """Of a hidden layer's entries, so that every step has E|s|^2 = d."""
    slope = task.slope if task.activation == "leaky_relu" else 0.0
    return 1 / task.d if task.activation == "tanh" else 2 / (1 + slope**2) / outputs


def mlp_weights(task: ReluMlp, prompts: int, generator: Generator) -> list[Tensor]:
    """Each layer's matrices [prompts, outputs, inputs]."""
    hidden = [
        normal(generator, prompts, outputs, inputs) * math.sqrt(weight_variance(task, outputs))
        for inputs, outputs in zip((task.d, *task.hidden), task.hidden, strict=False)
    ]
    return [*hidden, normal(generator, prompts, 1, task.hidden[-1])]


def _tanh_gain(task: ReluMlp, width: int) -> float:
    return math.sqrt(task.d / (width * TANH_SQUARED))  # tanh is bounded, so scale after it


def activate(task: ReluMlp, z: Tensor) -> Tensor:
    if task.activation == "tanh":
        return z.tanh() * _tanh_gain(task, z.shape[-1])
    return functional.leaky_relu(z, task.slope) if task.activation == "leaky_relu" else z.relu()


def deactivate(task: ReluMlp, s: Tensor) -> Tensor:
    """The inverse of `activate`, for tanh and leaky ReLU."""
    if task.activation == "tanh":
        return (s / _tanh_gain(task, s.shape[-1])).clamp(-1 + 1e-7, 1 - 1e-7).atanh()
    return functional.leaky_relu(s, 1 / task.slope)


def _draw_mlp(
    task: ReluMlp, prompts: int, examples: int, generator: Generator, scales: Tensor
) -> Chain:
    *hidden, last = mlp_weights(task, prompts, generator)
    chain = [_inputs(generator, prompts, examples, scales)]
    for weights in hidden:
        chain.append(activate(task, chain[-1] @ weights.mT))
    chain.append(chain[-1] @ last.mT)
    return chain[task.layers.start - 1 : task.layers.stop]


@functools.cache
def pool_of(task: DeepLinear, device: torch.device | str = "cpu") -> Tensor:
    """The fixed Haar-orthogonal matrices [pool, d, d]."""
    generator = seeded("pool", task.pool_seed)
    draws = [normal(generator, task.d, task.d) for _ in range(task.pool)]
    q, r = torch.linalg.qr(torch.stack(draws).double())
    # QR alone is not Haar: the signs of R's diagonal must move into Q.
    return (q * r.diagonal(dim1=1, dim2=2).sign()[:, None]).float().to(device)


def _draw_linear(
    task: DeepLinear, prompts: int, examples: int, generator: Generator, scales: Tensor
) -> Chain:
    device = generator.device
    picks = torch.randint(task.pool, (task.depth, prompts), generator=generator, device=device)
    chain = [_inputs(generator, prompts, examples, scales)]
    for weights in pool_of(task, device)[picks]:
        chain.append(chain[-1] @ weights.mT)
    return chain


def _draw_own(
    task: Any, prompts: int, examples: int, generator: Generator, scales: Tensor
) -> Chain:
    # x has a stream of its own, so that the functions do not depend on the prompts' length.
    for_x = seeded("inputs", generator.initial_seed(), device=generator.device)
    with torch.device(generator.device):
        return task.chain(_inputs(for_x, prompts, examples, scales), generator)


def draw(
    task: Task, prompts: int, examples: int, generator: Generator, scales: Tensor | None = None
) -> Chain:
    """One fresh function for each prompt, from a newly seeded generator and on its device.

    `scales` are the deviations [d] of x's coordinates, or matrices [prompts, d, d] that mix them.
    """
    scales = torch.ones(task.d, device=generator.device) if scales is None else scales
    if isinstance(task, ReluMlp):
        return _draw_mlp(task, prompts, examples, generator, scales)
    if isinstance(task, DeepLinear):
        return _draw_linear(task, prompts, examples, generator, scales)
    return _draw_own(task, prompts, examples, generator, scales)
