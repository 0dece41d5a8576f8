"""The prompts of an evaluation, with its shifted inputs and its corrupted steps."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from cotsweep.config.settings import EvalConfig
from cotsweep.tasks.base import Task
from cotsweep.tasks.pool import Pool, draw_from
from cotsweep.tasks.sampling import Chain, seeded, with_noise

CHUNK = 64  # evaluation prompts drawn from one seed; part of what `eval.seed` means
CANDIDATES = 8  # for each prompt of a stratified evaluation
FLOOR = 0.3  # of the mean size, added to each, so that no weight is large


class Prompts(NamedTuple):
    """Each example serves twice: `true` as a query, and `shown` as context for later queries."""

    true: Chain
    shown: Chain


class Sample(NamedTuple):
    """A chunk's prompts, and how they were picked from the functions that were drawn."""

    prompts: Prompts
    drawn: int
    picked: Tensor  # [prompts], indices among those drawn
    weights: Tensor  # [prompts]; the mean of weight x error is the risk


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


def _draw(
    task: Task, settings: EvalConfig, prompts: int, examples: int, generator: Generator
) -> Chain:
    pool = Pool(settings.pool, settings.pool_seed) if settings.on_pool else None
    return draw_from(pool, task, prompts, examples, generator, input_scales(task.d, settings))


def stratified_pick(y: Tensor, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
    """Picks functions in proportion to how much their y varies, with weights that undo it.

    Large functions make the large errors, so this takes the tail off the weighted ones. The picks
    lie evenly along the sorted sizes, from a random offset. They come in random order, so that any
    part of them is unbiased too.
    """
    spread = y.double().var(1).sum(-1)
    sizes = spread + FLOOR * spread.mean() if spread.any() else torch.ones_like(spread)
    order = sizes.argsort(stable=True)
    offset = torch.rand((), generator=generator, dtype=torch.float64)
    marks = (torch.randperm(count, generator=generator) + offset) / count * sizes.sum()
    picked = order[torch.searchsorted(sizes[order].cumsum(0)[:-1], marks)]
    return picked, sizes.mean() / sizes[picked]


def samples(task: Task, settings: EvalConfig) -> Iterator[Sample]:
    """Drawn on the CPU, so that every device sees the same prompts."""
    examples = settings.examples + 1
    # The spread of y says nothing of a function's size with one example, or in symbols.
    stratified = settings.stratified and examples > 1 and not task._symbols_of(len(task.layers))
    places = slice(task.layers.start - 1, task.layers.stop)
    drawn = CHUNK * (CANDIDATES if stratified else 1)
    for chunk, first in enumerate(range(0, settings.prompts, CHUNK)):
        length = examples * (2 if settings.shuffle else 1)
        both = _draw(task.whole, settings, drawn, length, chunk_generator(settings, chunk))
        true, spare = [s[:, :examples] for s in both], [s[:, examples:] for s in both]
        shown = _corrupted(task, true, spare, settings, chunk) if settings.corrupts else true
        picked, weights = torch.arange(CHUNK), torch.ones(CHUNK, dtype=torch.float64)
        if stratified:
            dice = seeded("strata", settings.stream, chunk)
            picked, weights = stratified_pick(true[-1], CHUNK, dice)
        picked, weights = picked[: settings.prompts - first], weights[: settings.prompts - first]
        prompts = Prompts(*([step[picked] for step in chain[places]] for chain in (true, shown)))
        yield Sample(prompts, drawn, picked, weights)


def evaluation_chunks(task: Task, settings: EvalConfig) -> Iterator[Prompts]:
    """The prompts alone. Those of a stratified evaluation need the weights of `samples`."""
    return (sample.prompts for sample in samples(task, settings))


def other_functions(task: Task, settings: EvalConfig, chunk: int) -> Chain:
    """Chains that have nothing to do with the chunk's own."""
    generator = seeded("others", settings.stream, chunk)
    return _draw(task, settings, CHUNK, settings.examples + 1, generator)
