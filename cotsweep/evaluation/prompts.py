"""The prompts of an evaluation, with its shifted inputs and its corrupted steps."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from cotsweep.config.settings import EvalConfig
from cotsweep.tasks.base import Task, draw
from cotsweep.tasks.sampling import Chain, seeded, with_noise

CHUNK = 64  # evaluation prompts drawn from one seed; part of what `eval.seed` means


class Prompts(NamedTuple):
    """Each example serves twice: `true` as a query, and `shown` as context for later queries."""

    true: Chain
    shown: Chain


def input_scales(d: int, settings: EvalConfig) -> Tensor:
    """Each coordinate's deviation. Skew keeps the mean variance."""
    variances = torch.arange(1.0, d + 1) ** -settings.input_skew
    return settings.input_scale * (variances / variances.mean()).sqrt()


def _corrupted(task: Task, chain: Chain, spare: Chain, settings: EvalConfig, chunk: int) -> Chain:
    """`spare` holds further examples of the same functions, which no query will be."""
    shown = list(chain)
    for layer in [settings.at_layer] if settings.at_layer else range(1, len(chain) - 1):
        step = shown[layer]
        # The same dice for every share, so that a larger share adds to a smaller one's errors.
        dice = seeded("wrong", settings.stream, chunk, layer)
        wrong = torch.rand(step.shape[1], len(step), 1, generator=dice).transpose(0, 1)
        step = torch.where(wrong < settings.wrong, step.roll(1, dims=0), step)
        shown[layer] = with_noise(
            step, task.d, settings.noise, seeded("noise", settings.stream, chunk, layer)
        )
    if settings.shuffle:
        shown[settings.shuffle] = spare[settings.shuffle]
    if settings.drop:
        shown[settings.drop] = torch.zeros_like(chain[settings.drop])
    return shown


def chunk_generator(settings: EvalConfig, chunk: int) -> Generator:
    return seeded("eval", settings.stream, chunk * CHUNK)


def evaluation_chunks(task: Task, settings: EvalConfig) -> Iterator[Prompts]:
    """Drawn on the CPU, so that every device sees the same prompts."""
    examples, scales = settings.examples + 1, input_scales(task.d, settings)
    places = slice(task.layers.start - 1, task.layers.stop)
    for chunk, first in enumerate(range(0, settings.prompts, CHUNK)):
        drawn = examples * (2 if settings.shuffle else 1)
        both = draw(task.whole, CHUNK, drawn, chunk_generator(settings, chunk), scales)
        true, spare = [s[:, :examples] for s in both], [s[:, examples:] for s in both]
        shown = _corrupted(task, true, spare, settings, chunk) if settings.corrupts else true
        yield Prompts(*([s[: settings.prompts - first] for s in c[places]] for c in (true, shown)))
