"""A trial: everything that decides one model's weights."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cotsweep.config.registry import DEFAULT_KINDS, Registry, built_in
from cotsweep.config.section import Section, digest
from cotsweep.config.settings import FADE, ModelConfig, TrainConfig
from cotsweep.errors import ConfigError, suggestion
from cotsweep.models.backbone import Backbone
from cotsweep.tasks.base import Task, step_shapes

MODES = ("icl", "cot_i", "cot_io")  # the paper's
INTERNAL = "cot_internal"  # ours: cot_i, with a loss on the steps that fades out
NOT_FIELDS = ("kind", "code", "hooks")  # in a part's config
NO_MODEL = "none"  # as a mode, it asks for the task's baselines alone

# Sections are frozen, so the trials of a large sweep can share their variants.
_with = functools.lru_cache(maxsize=4096)(dataclasses.replace)


@functools.lru_cache(maxsize=256)
def read_mode(raw: str) -> str:
    """`CoT-I/O`, `cot-io` and `COT_IO` as `cot_io`; `CoT-3` as `cot_3`."""
    letters = re.sub(r"[-_/\s\u2010-\u2015]", "", str(raw).lower())
    if letters in ("icl", NO_MODEL):
        return letters
    if match := re.fullmatch(r"cot(i|io|internal|[1-9][0-9]{0,3})", letters):
        return f"cot_{match[1]}"
    hint = suggestion(letters, [*MODES, INTERNAL, "cot_3"])
    raise ConfigError(f"mode cannot be '{raw}': {hint}", "mode")


def _default(prefix: str) -> Any:
    return built_in()[prefix][DEFAULT_KINDS[prefix]]()


@dataclass(frozen=True, kw_only=True)
class Trial:
    """Values without effect are reset on creation, so that one model has one id."""

    mode: str = "cot_io"
    seed: int = 0
    task: Task = field(default_factory=lambda: _default("task"))
    model: ModelConfig = field(default_factory=ModelConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    backbone: Backbone = field(default_factory=lambda: _default("backbone"))

    def __post_init__(self) -> None:
        object.__setattr__(self, "mode", self._plainest_mode())
        between = [step_shapes(self.task)[index] for index in self.shown_steps[1:-1]]
        shared = len(set(between)) <= 1 and (self.model.shared_steps or len(between) <= 1)
        if shared != self.model.shared_steps:
            object.__setattr__(self, "model", _with(self.model, shared_steps=shared))
        if (self.train.grow_dims or self.train.grow_rank) and not self.task.input_curricula:
            object.__setattr__(self, "train", _with(self.train, grow_dims=0.0, grow_rank=0.0))
        if self.train.noise and not between:
            object.__setattr__(self, "train", _with(self.train, noise=0.0))
        if self.train.noise and any(symbols for _, symbols in between):
            raise ConfigError("train.noise cannot be added to symbols", "train.noise", "task.kind")
        if self.train.grow_spread and not self.task._can_spread():
            message = f"train.grow_spread needs a task that draws as relu_mlp, not {self.task.kind}"
            raise ConfigError(message, "train.grow_spread", "task.kind")
        if self.train.grow_matrices and not self.task._matrices_to_grow():
            kind = self.task.kind
            message = f"train.grow_matrices needs a task that draws as deep_linear, not {kind}"
            raise ConfigError(message, "train.grow_matrices", "task.kind")
        self.backbone.check_size(self.model)
        fade = (self.train.fade or FADE) if self.mode == INTERNAL else 0.0
        if fade != self.train.fade:
            object.__setattr__(self, "train", _with(self.train, fade=fade))

    def _plainest_mode(self) -> str:
        mode, depth = read_mode(self.mode), len(self.task.layers)
        if mode == NO_MODEL:
            return mode
        if mode in (*MODES, INTERNAL):
            return mode if depth > 1 else "icl"
        steps = int(mode.removeprefix("cot_"))
        if depth % steps:
            message = f"mode {mode} cannot space {steps} steps evenly over {depth} layers"
            raise ConfigError(message, "mode", "task.depth")
        return "icl" if steps == 1 else "cot_io" if steps == depth else mode

    @functools.cached_property
    def shown_steps(self) -> tuple[int, ...]:
        """The indices of the chain's steps that a prompt shows, from x (0) to y."""
        depth = len(self.task.layers)
        named = {NO_MODEL: 1, "icl": 1, "cot_i": depth, INTERNAL: depth, "cot_io": depth}
        steps = named.get(self.mode) or int(self.mode.removeprefix("cot_"))
        return tuple(range(0, depth + 1, depth // steps))

    shown = property(lambda self: self.shown_steps)  # its name in earlier releases

    @property
    def stepwise(self) -> bool:
        """Whether the model outputs the steps between x and y."""
        return self.mode not in ("icl", "cot_i", INTERNAL)

    @property
    def sections(self) -> tuple[Section, ...]:
        return self.task, self.model, self.backbone, self.train

    @property
    def inactive_keys(self) -> set[str]:
        """The fields that have no effect beside the others."""
        return {
            f"{section.prefix}.{name}"
            for section in self.sections
            for name in section.inactive_fields
        }

    @property
    def config(self) -> dict[str, Any]:
        nested = {section.prefix: dict(section.config) for section in self.sections}
        return {"mode": self.mode, "seed": self.seed, **nested}

    @property
    def identity(self) -> dict[str, Any]:
        nested = {section.prefix: dict(section.identity) for section in self.sections}
        if nested["backbone"] == {"kind": DEFAULT_KINDS["backbone"]}:
            del nested["backbone"]  # ids are older than backbones
        return {"mode": self.mode, "seed": self.seed, **nested}

    @functools.cached_property
    def id(self) -> str:
        return baseline_id(self.task) if self.mode == NO_MODEL else digest(self.identity)

    @classmethod
    def from_config(cls, config: Mapping[str, Any], kinds: Registry | None = None) -> "Trial":
        registry = kinds or built_in()

        def of_kind(prefix: str) -> Any:
            fields = {name: v for name, v in config[prefix].items() if name not in NOT_FIELDS}
            if (kind := config[prefix]["kind"]) not in registry[prefix]:
                message = f"this trial's {prefix} is '{kind}'; upgrade cotsweep to use it"
                raise ConfigError(message, f"{prefix}.kind")
            return registry[prefix][kind].stored(fields)

        return cls(
            mode=config["mode"],
            seed=config["seed"],
            task=of_kind("task"),
            model=ModelConfig.stored(config["model"]),
            train=TrainConfig.stored(config["train"]),
            backbone=of_kind("backbone"),
        )


def own_code(config: Mapping[str, Any]) -> set[str]:
    """The hashes of the users' files that a stored config needs."""
    return {config[prefix]["code"] for prefix in DEFAULT_KINDS if "code" in config[prefix]}


@functools.lru_cache(maxsize=4096)
def baseline_id(task: Task) -> str:
    """What stands in the `trial` column for a task's baselines."""
    return digest({"baselines": task.whole.identity})
