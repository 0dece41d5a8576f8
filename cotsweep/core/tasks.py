"""Draws chains. A chain is a list (x, s1, ..., y) of tensors [prompts, examples, width]."""

import functools
import math
from collections.abc import Iterator

import torch
from torch import Generator, Tensor
from torch.nn import functional

from cotsweep.spec import DeepLinear, Eval, ReluMlp, Task, digest

Chain = list[Tensor]
CHUNK = 64  # evaluation prompts drawn from one seed; part of what `eval.seed` means
TANH_SQUARED = 0.39429449  # E tanh(z)^2 for a standard normal z


def seeded(*purpose: object, device: torch.device | str = "cpu") -> Generator:
    """A generator whose stream depends on `purpose` alone."""
    return Generator(device).manual_seed(int(digest(purpose), 16) >> 1)


def normal(generator: Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=generator, device=generator.device)


def squared_error(prediction: Tensor, truth: Tensor) -> Tensor:
    return (prediction - truth).square().sum(-1)


def _inputs(generator: Generator, prompts: int, examples: int, d: int) -> Tensor:
    # Drawn last and example by example, so that a longer prompt extends a shorter one.
    return normal(generator, examples, prompts, d).transpose(0, 1).contiguous()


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


def _draw_mlp(task: ReluMlp, prompts: int, examples: int, generator: Generator, live: int) -> Chain:
    *hidden, last = mlp_weights(task, prompts, generator)
    x = _inputs(generator, prompts, examples, task.d)
    if live < task.d:
        x[..., :live] *= math.sqrt(task.d / live)
        x[..., live:] = 0
    chain = [x]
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


def _draw_linear(task: DeepLinear, prompts: int, examples: int, generator: Generator) -> Chain:
    device = generator.device
    picks = torch.randint(task.pool, (task.depth, prompts), generator=generator, device=device)
    chain = [_inputs(generator, prompts, examples, task.d)]
    for weights in pool_of(task, device)[picks]:
        chain.append(chain[-1] @ weights.mT)
    return chain


def draw(
    task: Task, prompts: int, examples: int, generator: Generator, live_dims: int | None = None
) -> Chain:
    """One fresh function for each prompt, on the generator's device."""
    if isinstance(task, ReluMlp):
        return _draw_mlp(task, prompts, examples, generator, live_dims or task.d)
    assert isinstance(task, DeepLinear)
    return _draw_linear(task, prompts, examples, generator)


def evaluation_generators(settings: Eval) -> Iterator[Generator]:
    return (seeded("eval", settings.seed, first) for first in range(0, settings.prompts, CHUNK))


def evaluation_chunks(task: Task, settings: Eval) -> Iterator[Chain]:
    """An evaluation's prompts, drawn on the CPU so that every device sees the same ones."""
    for index, generator in enumerate(evaluation_generators(settings)):
        chain = draw(task, CHUNK, settings.examples + 1, generator)
        yield [step[: settings.prompts - index * CHUNK] for step in chain]
