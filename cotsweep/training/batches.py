"""A step's training data, which depends only on the trial and the step."""

from typing import NamedTuple

import torch
from torch import Tensor

from cotsweep.models.trial import Trial
from cotsweep.tasks.pool import Pool, draw_from
from cotsweep.tasks.sampling import Chain, live_scales, seeded, subspace_scales, with_noise
from cotsweep.training import schedule


class TrainingBatch(NamedTuple):
    inputs: Chain  # the steps that the mode shows, with any training noise
    targets: Chain
    weights: Tensor  # in the loss: [examples], or for cot_internal [steps, examples]


def _draw(
    trial: Trial, step: int, examples: int, generator: torch.Generator, scales: Tensor
) -> Chain:
    """Whole chains, of the functions that the curricula allow at this step."""
    task, train = trial.task, trial.train
    if (spread := schedule.spread(train, step)) < 1:
        centre = seeded("centre", trial.seed)  # on the CPU, since a GPU would draw another function
        return task._draw_near(centre, spread, train.batch, examples, generator, scales)
    whole = task._matrices_to_grow()
    if whole and (matrices := schedule.live_matrices(train, whole, step)) < whole:
        return task._draw_from_first(matrices, train.batch, examples, generator, scales)
    pool = Pool(train.pool, train.pool_seed) if train.pool else None
    return draw_from(pool, task, train.batch, examples, generator, scales)


def training_batch(trial: Trial, step: int, device: torch.device) -> TrainingBatch:
    train, d = trial.train, trial.task.d
    examples = schedule.prompt_examples(train, step)
    generator = seeded("train", trial.seed, step, device=device)
    if (rank := schedule.live_rank(trial, step)) < d:
        own = seeded("subspace", trial.seed, step, device=device)
        scales = subspace_scales(d, rank, train.batch, own)
    else:
        scales = live_scales(d, schedule.live_dims(trial, step), device)
    chain = _draw(trial, step, examples, generator, scales)
    inputs = targets = [chain[index] for index in trial.shown_steps]
    if train.noise:
        between = [with_noise(part, d, train.noise, generator) for part in targets[1:-1]]
        inputs = [targets[0], *between, targets[-1]]
    weights = torch.arange(1.0, examples + 1, device=device) ** train.late_weight
    weights = weights / (weights.sum() * train.batch)
    if train.fade:
        hidden = len(targets) - 2
        shares = [schedule.step_loss_weight(train, step) / hidden] * hidden
        weights = weights.new_tensor([*shares, 1])[:, None] * weights
    return TrainingBatch(inputs, targets, weights)
