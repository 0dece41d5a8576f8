"""The units of work that a sweep asks for: a trial with its evaluations, or a task's baselines."""

import functools
from dataclasses import dataclass, field

from cotsweep.config.registry import Registry, with_code
from cotsweep.config.settings import EvalConfig, HistoryConfig
from cotsweep.config.source import Source
from cotsweep.errors import ConfigError, suggestion
from cotsweep.models.trial import NO_MODEL, Trial, baseline_id
from cotsweep.tasks.base import Task, tested_task
from cotsweep.tasks.pool import example_draws


@dataclass(frozen=True, kw_only=True)
class Job:
    """A trial and what to measure of it."""

    trial: Trial
    evals: tuple[EvalConfig, ...]
    history: HistoryConfig = field(default_factory=HistoryConfig)
    code: tuple[Source, ...] = ()  # the files of the probes, baselines and metrics in `evals`
    pause_at: int | None = None  # a step at which to checkpoint and end, for a search to judge

    def __post_init__(self) -> None:
        most = self.trial.train.examples
        for settings in self.evals:
            too_long = settings.examples > most and not self.trial.backbone.any_length
            if too_long and self.trial.mode != NO_MODEL:
                raise ConfigError(
                    f"eval.examples is {settings.examples}, but the model has learned positions "
                    f"only for prompts of train.examples = {most}; the backbones llama and "
                    "gpt2_no_positions take longer ones",
                    "eval.examples",
                    "train.examples",
                )
            if settings.step > self.trial.train.steps and self.trial.mode != NO_MODEL:
                last = self.trial.train.steps
                message = f"eval.step is {settings.step}, but training ends at train.steps = {last}"
                raise ConfigError(message, "eval.step", "train.steps")
            for name in settings.probes:
                if name not in (known := registry_for(self, settings)["probe"]):
                    message = f"eval.probes cannot hold '{name}': {suggestion(name, known)}"
                    raise ConfigError(message, "eval.probes")
            tested_task(self.trial.task, settings).check_eval(settings)
        if self.trial.train.pool and self.trial.task.source:
            example_draws(self.trial.task)  # refuses a task that cannot have a pool

    @property
    def kept_steps(self) -> set[int]:
        """The steps before the last whose checkpoints are asked for."""
        asked = {*self.history.keep, *(settings.step for settings in self.evals)}
        return {step for step in asked if 0 < step < self.trial.train.steps}

    @property
    def id(self) -> str:
        return self.trial.id

    def __hash__(self) -> int:
        return hash(self.trial.id)  # quicker than hashing every field again


@dataclass(frozen=True, kw_only=True)
class BaselineJob:
    """The baselines of one task, on the prompts of each evaluation."""

    task: Task
    evals: tuple[EvalConfig, ...]
    code: tuple[Source, ...] = ()

    @functools.cached_property
    def id(self) -> str:
        return baseline_id(self.task)


def registry_for(job: Job | BaselineJob, settings: EvalConfig) -> Registry:
    """The parts that one of a job's evaluations runs."""
    return with_code(*(source for source in job.code if source.hash in settings.code))
