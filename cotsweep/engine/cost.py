"""The arithmetic and memory that a trial needs, for ordering, packing and estimates."""

import functools

from cotsweep.config.settings import EvalConfig, TrainConfig
from cotsweep.models.trial import Trial
from cotsweep.sweep.jobs import Job
from cotsweep.training import schedule


def _pass_flops(trial: Trial, examples: float, squared_examples: float) -> float:
    """The blocks' matrix products, and causal attention."""
    period, width = len(trial.shown_steps), trial.model.width
    per_block = 24 * period * examples * width**2 + 2 * period**2 * squared_examples * width
    return trial.model.layers * per_block


def forward_flops(trial: Trial, examples: int) -> float:
    """One pass over one prompt."""
    return _pass_flops(trial, examples, examples**2)


@functools.lru_cache(maxsize=4096)
def _prompt_sums(train: TrainConfig, steps: int) -> tuple[int, int]:
    """Of the prompts' examples, and of their squares, over the first steps."""
    total = squares = 0
    for length, examples in schedule.stages(train):
        taken = min(length, steps)
        total, squares, steps = (
            total + taken * examples,
            squares + taken * examples**2,
            steps - taken,
        )
    return total, squares


def training_flops(trial: Trial, steps: int | None = None) -> float:
    """Of the first `steps` steps, or of all."""
    train, steps = trial.train, trial.train.steps if steps is None else steps
    optimizer = {"adam": 0, "muon": 300, "soap": 500}[train.optimizer] * trial.model.width**3
    passes = 3 * train.batch * _pass_flops(trial, *_prompt_sums(train, steps))
    return passes + steps * trial.model.layers * optimizer


def evaluation_flops(job: Job) -> float:
    trial = job.trial
    roles = len(trial.shown_steps) - 1
    each = {"composed": 2, "filtered": roles, "filtered_control": roles, "y_random": 1, "y_zero": 1}
    if not trial.stepwise:
        each = {"composed": 1, "blind": int(roles > 1)}

    def passes(settings: EvalConfig) -> int:
        return sum(each.get(name, 0) for name in settings.probes or each)

    return sum(passes(e) * e.prompts * forward_flops(trial, e.examples + 1) for e in job.evals)


def history_flops(job: Job) -> float:
    trial, history = job.trial, job.history
    passes = 2 + history.filtered * (len(trial.shown_steps) - 1) if trial.stepwise else 1
    points = min(history.points, trial.train.steps) + 1
    return passes * points * history.prompts * forward_flops(trial, history.examples + 1)


def job_flops(job: Job) -> float:
    return training_flops(job.trial) + evaluation_flops(job)


def gpu_bytes(trial: Trial) -> float:
    """A generous guess at a training process's memory on a card."""
    model, train = trial.model, trial.train
    tokens = train.batch * (train.examples + 1) * len(trial.shown_steps)
    activations = 24 * tokens * model.width * model.layers * (4 if train.precision == "fp32" else 3)
    weights_and_state = 12 * model.width**2 * model.layers * 48
    return 1.5e9 + 2 * activations + weights_and_state  # CUDA graphs hold a second pool
