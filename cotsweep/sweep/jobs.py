"""The units of work that a sweep asks for: a trial with its evaluations, or a task's baselines."""

import functools
from dataclasses import dataclass, field

from cotsweep.config.settings import EvalConfig, HistoryConfig
from cotsweep.errors import ConfigError
from cotsweep.models.trial import NO_MODEL, Trial, baseline_id
from cotsweep.tasks.base import Task
from cotsweep.tasks.relu_mlp import ReluMlp


def _check_eval(settings: EvalConfig, trial: Trial) -> None:
    task, most = trial.task, trial.train.examples
    if settings.examples > most and trial.mode != NO_MODEL:
        raise ConfigError(
            f"eval.examples is {settings.examples}, but the model has learned positions "
            f"only for prompts of train.examples = {most}",
            "eval.examples",
            "train.examples",
        )
    for name in ("at_layer", "drop", "shuffle"):
        if (layer := getattr(settings, name)) and layer not in task.layers:
            message = f"eval.{name} is {layer}, but the task has no such layer"
            raise ConfigError(message, f"eval.{name}", "task.depth", "task.only_layer")
    if settings.corrupts and task.layers.start > 1:
        message = "with this task.only_layer a step is the model's input, and cannot be corrupted"
        raise ConfigError(message, "task.only_layer")
    if settings.descent_steps and not (
        isinstance(task, ReluMlp) and task.activation == "leaky_relu"
    ):
        message = "eval.descent_steps runs Theorem 1's transformer, which needs leaky_relu"
        raise ConfigError(message, "eval.descent_steps", "task.activation")


@dataclass(frozen=True, kw_only=True)
class Job:
    """A trial and what to measure of it."""

    trial: Trial
    evals: tuple[EvalConfig, ...]
    history: HistoryConfig = field(default_factory=HistoryConfig)

    def __post_init__(self) -> None:
        for settings in self.evals:
            _check_eval(settings, self.trial)

    @property
    def id(self) -> str:
        return self.trial.id

    def __hash__(self) -> int:
        return hash(self.trial.id)  # quicker than hashing every field again


@dataclass(frozen=True, kw_only=True)
class BaselineJob:
    """The exact estimators of one task, on the prompts of each evaluation."""

    task: Task
    evals: tuple[EvalConfig, ...]

    @functools.cached_property
    def id(self) -> str:
        return baseline_id(self.task)
