"""The arithmetic and memory that a trial needs, for ordering, packing and estimates."""

from cotsweep.spec import schedule
from cotsweep.spec.trial import Job, Trial


def forward_flops(trial: Trial, examples: int) -> float:
    """One pass over one prompt: the blocks' matrix products, and causal attention."""
    tokens, width = examples * len(trial.shown), trial.model.width
    return trial.model.layers * tokens * (24 * width**2 + 2 * tokens * width)


def training_flops(trial: Trial, steps: int | None = None) -> float:
    """Of the first `steps` steps, or of all."""
    train, left = trial.train, trial.train.steps if steps is None else steps
    optimizer = {"adam": 0, "muon": 300, "soap": 500}[train.optimizer] * trial.model.width**3
    flops: float = left * trial.model.layers * optimizer
    for length, examples in schedule.stages(train):
        flops += min(length, left) * 3 * train.batch * forward_flops(trial, examples)
        left -= min(length, left)
    return flops


def evaluation_flops(job: Job) -> float:
    trial = job.trial
    passes = 4 + 2 * (len(trial.shown) - 1) if trial.stepwise else 1
    return passes * sum(e.prompts * forward_flops(trial, e.examples + 1) for e in job.evals)


def history_flops(job: Job) -> float:
    trial, history = job.trial, job.history
    passes = 2 + history.filtered * (len(trial.shown) - 1) if trial.stepwise else 1
    points = min(history.points, trial.train.steps) + 1
    return passes * points * history.prompts * forward_flops(trial, history.examples + 1)


def job_flops(job: Job) -> float:
    return training_flops(job.trial) + evaluation_flops(job)


def gpu_bytes(trial: Trial) -> float:
    """A generous guess at a training process's memory on a card."""
    model, train = trial.model, trial.train
    tokens = train.batch * (train.examples + 1) * len(trial.shown)
    activations = 24 * tokens * model.width * model.layers * (4 if train.precision == "fp32" else 3)
    weights_and_state = 12 * model.width**2 * model.layers * 48
    return 1.5e9 + 2 * activations + weights_and_state  # CUDA graphs hold a second pool
