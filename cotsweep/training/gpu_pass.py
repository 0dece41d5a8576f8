"""How a trial's forward and backward pass runs on a GPU. Runners ask too, so it needs no torch."""

from typing import Literal

from cotsweep.models.trial import Trial

# Shorter runs end before compiling has paid for itself: against the eager pass, and a recorded one.
COMPILE_FROM_STEPS, COMPILE_RECORDABLE_FROM_STEPS = 2000, 100_000


def gpu_pass(trial: Trial) -> Literal["eager", "recorded", "compiled"]:
    """A recording skips all Python, so it is only for code that is known to allow that."""
    if trial.task.source or trial.backbone.source or not trial.backbone.has_bf16_kernels:
        return "compiled" if trial.train.steps >= COMPILE_FROM_STEPS else "eager"
    return "compiled" if trial.train.steps >= COMPILE_RECORDABLE_FROM_STEPS else "recorded"
