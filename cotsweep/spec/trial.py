"""A trial: everything that decides one model's weights."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cotsweep.errors import ConfigError, suggestion
from cotsweep.spec.section import digest
from cotsweep.spec.settings import Eval, History, Model, Train
from cotsweep.spec.tasks import TASKS, ReluMlp, Task

MODES = ("icl", "cot_i", "cot_io")

# Sections are frozen, so the trials of a large sweep can share their variants.
_with = functools.lru_cache(maxsize=4096)(dataclasses.replace)


@functools.lru_cache(maxsize=256)
def read_mode(raw: str) -> str:
    """`CoT-I/O`, `cot-io` and `COT_IO` as `cot_io`; `CoT-3` as `cot_3`."""
    letters = re.sub(r"[-_/\s\u2010-\u2015]", "", str(raw).lower())
    if letters == "icl":
        return letters
    if match := re.fullmatch(r"cot(i|io|[1-9][0-9]{0,3})", letters):
        return f"cot_{match[1]}"
    raise ConfigError(f"mode cannot be '{raw}': {suggestion(letters, [*MODES, 'cot_3'])}", "mode")


@dataclass(frozen=True, kw_only=True)
class Trial:
    mode: str = "cot_io"
    seed: int = 0
    task: Task = field(default_factory=ReluMlp)
    model: Model = field(default_factory=Model)
    train: Train = field(default_factory=Train)

    def __post_init__(self) -> None:
        object.__setattr__(self, "mode", self._plainest_mode())
        between = [self.task.widths_of_chain[index] for index in self.shown[1:-1]]
        shared = len(set(between)) <= 1 and (self.model.shared_steps or len(between) <= 1)
        if shared != self.model.shared_steps:
            object.__setattr__(self, "model", _with(self.model, shared_steps=shared))
        if self.train.grow_dims and not isinstance(self.task, ReluMlp):
            object.__setattr__(self, "train", _with(self.train, grow_dims=0.0))

    def _plainest_mode(self) -> str:
        mode, depth = read_mode(self.mode), len(self.task.layers)
        if mode in MODES:
            return mode if depth > 1 else "icl"
        steps = int(mode.removeprefix("cot_"))
        if depth % steps:
            message = f"mode {mode} cannot space {steps} steps evenly over {depth} layers"
            raise ConfigError(message, "mode", "task.depth")
        return "icl" if steps == 1 else "cot_io" if steps == depth else mode

    @property
    def shown(self) -> tuple[int, ...]:
        """The places in the task's chain that a prompt shows, from x (0) to y."""
        depth = len(self.task.layers)
        named = {"icl": 1, "cot_i": depth, "cot_io": depth}
        steps = named.get(self.mode) or int(self.mode.removeprefix("cot_"))
        return tuple(range(0, depth + 1, depth // steps))

    @property
    def stepwise(self) -> bool:
        """Whether the model outputs the steps between x and y."""
        return self.mode not in ("icl", "cot_i")

    @property
    def idle_keys(self) -> set[str]:
        """The fields that have no effect beside the others."""
        sections = (self.task, self.model, self.train)
        return {f"{section.prefix}.{name}" for section in sections for name in section.idle}

    def _nested(self, view: str) -> dict[str, Any]:
        sections = (self.task, self.model, self.train)
        nested = {section.prefix: dict(getattr(section, view)) for section in sections}
        return {"mode": self.mode, "seed": self.seed, **nested}

    @property
    def config(self) -> dict[str, Any]:
        return self._nested("config")

    @functools.cached_property
    def id(self) -> str:
        return digest(self._nested("identity"))

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Trial":
        return cls(
            mode=config["mode"],
            seed=config["seed"],
            task=task_from_config(config["task"]),
            model=Model(**config["model"]),
            train=Train(**config["train"]),
        )


def task_from_config(config: Mapping[str, Any]) -> Task:
    fields = dict(config)
    return TASKS[fields.pop("kind")](**fields)


@dataclass(frozen=True, kw_only=True)
class Job:
    """A trial and what to measure of it."""

    trial: Trial
    evals: tuple[Eval, ...]
    history: History = field(default_factory=History)

    def __post_init__(self) -> None:
        most = self.trial.train.examples
        for settings in self.evals:
            if settings.examples > most:
                raise ConfigError(
                    f"eval.examples is {settings.examples}, but the model has learned positions "
                    f"only for prompts of train.examples = {most}",
                    "eval.examples",
                    "train.examples",
                )

    @property
    def id(self) -> str:
        return self.trial.id


@dataclass(frozen=True, kw_only=True)
class BaselineJob:
    """The exact estimators of one task, on the prompts of each evaluation."""

    task: Task
    evals: tuple[Eval, ...]

    @property
    def id(self) -> str:
        return baseline_id(self.task)


@functools.lru_cache(maxsize=4096)
def baseline_id(task: Task) -> str:
    """What stands in the `trial` column for a task's baselines."""
    return digest({"baselines": task.whole.identity})
