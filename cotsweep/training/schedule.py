"""What changes over training, as pure functions of the step (counted from 0)."""

import dataclasses
import itertools
import math

from cotsweep.config.section import digest
from cotsweep.config.settings import TrainConfig
from cotsweep.models.trial import Trial

PAPER_FIRST, PAPER_GROWTH, PAPER_INTERVAL = 26, 5, 2000
FIRST_DIMS = 2


def stages(train: TrainConfig) -> list[tuple[int, int]]:
    """The curriculum: numbers of steps, each with the examples in their prompts (at most N + 1)."""
    most, ends = train.examples + 1, []
    if train.curriculum == "paper":
        lengths = range(PAPER_FIRST, most, PAPER_GROWTH)[: train.steps // PAPER_INTERVAL + 1]
        ends = [(PAPER_INTERVAL * (index + 1), examples) for index, examples in enumerate(lengths)]
    if train.curriculum == "staged":
        shares = zip(train.stage_ends, train.stage_lengths, strict=True)
        ends = [
            (round(end * train.curriculum_span), max(1, round(n * train.examples)) + 1)
            for end, n in shares
        ]
    found, start = [], 0
    for end, examples in [*ends, (train.steps, most)]:
        if (end := min(end, train.steps)) > start:
            found.append((end - start, examples))
            start = end
    return found


def prompt_examples(train: TrainConfig, step: int) -> int:
    for length, examples in stages(train):
        if (step := step - length) < 0:
            return examples
    return train.examples + 1


def live_dims(trial: Trial, step: int) -> int:
    """Coordinates of x that are not held at zero.

    They grow slowly at first: a model that has not begun to learn at two seldom begins at more.
    """
    d, span = trial.task.d, trial.train.grow_dims * trial.train.curriculum_span
    if step >= span or d <= FIRST_DIMS:
        return d
    return FIRST_DIMS + int((d - FIRST_DIMS) * (step / span) ** 2)


def live_rank(trial: Trial, step: int) -> int:
    """Dimensions of the subspace that holds a prompt's x, once all coordinates are live.

    In half the dimensions a prompt of half the length teaches as much, and since the subspace is
    random, it teaches it for every coordinate.
    """
    d, train = trial.task.d, trial.train
    start, end = train.grow_dims * train.curriculum_span, train.grow_rank * train.curriculum_span
    if not start <= step < end:
        return d
    first = min(d, max(FIRST_DIMS, math.ceil(d / 2)))
    return first + int((d - first) * (step - start) / (end - start))


def spread(train: TrainConfig, step: int) -> float:
    """The share of a hidden weight's variance that is drawn afresh for each prompt."""
    span = train.grow_spread * train.curriculum_span
    return (step / span) ** train.spread_power if step < span else 1.0


def live_matrices(train: TrainConfig, pool: int, step: int) -> float:
    """How many of deep_linear's matrices are in use. Each new one is eased in, as a fraction."""
    span = train.grow_matrices * train.curriculum_span
    return 1 + (pool - 1) * step / span if step < span else pool


def step_loss_weight(train: TrainConfig, step: int) -> float:
    """cot_internal's loss on the steps, beside 1 for y. It falls linearly to zero."""
    return max(0.0, 1 - step / (train.fade * train.curriculum_span))


def rate_factor(train: TrainConfig, step: int) -> float:
    """Linear warm-up, a plateau, then linear decay towards zero."""
    rising = (step + 1) / train.warmup if train.warmup else 1.0
    falling = (train.steps - step) / (train.decay * train.steps) if train.decay else 1.0
    return min(1.0, rising, falling)


def undecayed_steps(train: TrainConfig) -> int:
    """How many steps are taken before the rate begins to fall."""
    return train.steps + 1 - math.ceil(max(1, train.decay * train.steps))


def history_steps(train: TrainConfig, points: int) -> set[int]:
    """The numbers of finished steps at which risk is recorded, 0 and the last among them."""
    points = min(points, train.steps)
    return {train.steps * point // points for point in range(points + 1)}


SCHEDULE_FIELDS = (
    "steps",
    "decay",
    "curriculum",
    "stage_lengths",
    "stage_ends",
    "grow_dims",
    "grow_rank",
    "curriculum_steps",
)


def lineage(trial: Trial) -> str:
    """An id shared by the trials that differ only in their schedules."""
    identity = trial.identity
    train = {name: v for name, v in identity["train"].items() if name not in SCHEDULE_FIELDS}
    return digest(identity | {"train": train})


def same_until(a: TrainConfig, b: TrainConfig, steps: int) -> bool:
    """Whether two schedules of one lineage agree on their first `steps` steps."""

    def beginning(train: TrainConfig) -> object:
        ends = list(itertools.accumulate(length for length, _ in stages(train)))
        changes = [end for end in ends if end < steps]
        lengths = [prompt_examples(train, step) for step in [0, *changes]]
        return changes, lengths, [end * train.curriculum_span for end in train.ramp_ends]

    return steps <= min(undecayed_steps(a), undecayed_steps(b)) and beginning(a) == beginning(b)


def branching_step(train: TrainConfig) -> int | None:
    """The last step that a run shares with a longer one; None if its curricula stretch."""
    in_shares = train.curriculum == "staged" or any(train.ramp_ends)
    return None if in_shares and not train.curriculum_steps else undecayed_steps(train)


def stretched(train: TrainConfig, factor: float) -> TrainConfig:
    """Training that is `factor` times as long."""
    return dataclasses.replace(train, steps=max(1, round(train.steps * factor)))
