"""Seeded randomness, and the inputs x that tasks and curricula draw."""

from __future__ import annotations

import math

from cotsweep.config.section import digest
from cotsweep.system.lazy import torch

Chain = list["torch.Tensor"]  # x, s1, ..., y, each [prompts, examples, width]


def seeded(*purpose: object, device: torch.device | str = "cpu") -> torch.Generator:
    """A generator whose stream depends on `purpose` alone."""
    return torch.Generator(device).manual_seed(int(digest(purpose), 16) >> 1)


def normal(generator: torch.Generator, *shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=generator, device=generator.device)


def squared_error(prediction: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    return (prediction - truth).square().sum(-1)


def draw_inputs(
    prompts: int, examples: int, generator: torch.Generator, scales: torch.Tensor
) -> torch.Tensor:
    """Normal x [prompts, examples, d], drawn so that a longer prompt extends a shorter one.

    `scales` are the deviations [d] of x's coordinates, or matrices [prompts, d, d] that mix them.
    """
    x = normal(generator, examples, prompts, scales.shape[-1]).transpose(0, 1).contiguous()
    return x * scales if scales.ndim == 1 else x @ scales


def live_scales(d: int, live: int, device: torch.device | str = "cpu") -> torch.Tensor:
    """Holds all but the first coordinates of x at zero, and keeps E|x|^2 = d."""
    return (torch.arange(d, device=device) < live) * math.sqrt(d / live)


def subspace_scales(d: int, rank: int, prompts: int, generator: torch.Generator) -> torch.Tensor:
    """Confines each prompt's x to a random subspace of its own, and keeps E|x|^2 = d."""
    basis = torch.linalg.qr(normal(generator, prompts, d, rank))[0]
    return basis @ basis.mT * math.sqrt(d / rank)


def with_noise(
    step: torch.Tensor, d: int, level: float, generator: torch.Generator
) -> torch.Tensor:
    """Adds normal noise, at a `level` relative to a step's usual size, E|s|^2 = d."""
    prompts, examples, width = step.shape
    noise = normal(generator, examples, prompts, width).transpose(0, 1)
    return step + level * math.sqrt(d / width) * noise
