"""How a model is built, trained and evaluated. Every default is the paper's value."""

import functools
import json
from dataclasses import dataclass
from typing import Any, Literal

from cotsweep.config.section import Section, digest, setting

SIZES = {"tiny": (3, 2, 64), "small": (6, 4, 128), "standard": (12, 8, 256)}
AS_WRITTEN = "as-written"  # the scale of a sweep that runs with no overlay
BLOCKS = 20  # final risks are also kept for this many blocks of prompts
FADE = 0.6
FITTED_CURRICULUM = 0.9  # of the steps, for curricula that would outlast the training
ALWAYS = ("composed", "per_layer")  # the probes that no evaluation leaves out
# Fields that cotsweep sets, and a sweep file cannot.
DERIVED_KEYS = (
    *(f"eval.{name}" for name in ("code", "split", "task", "pool", "pool_seed")),
    *(f"history.{name}" for name in ("probe", "code", "split", "pool", "pool_seed")),
)
TESTED_TASK = "eval.task."  # before a task's field, it changes that for an evaluation

Split = Literal["test", "validation"]


@dataclass(frozen=True, kw_only=True)
class ModelConfig(Section):
    prefix = "model"

    layers: int = setting(6, low=1)
    heads: int = setting(4, low=1)
    width: int = setting(128, low=1)
    shared_steps: bool = True  # one read-in and one read-out for all steps between x and y
    init: Literal["gpt2", "tuned"] = "gpt2"
    lookback: int = setting(2, low=0)  # with the tuned init: heads that start looking back
    tied: float = setting(0.0, low=0, added=True)  # read-outs start as this times their read-ins
    copying: float = setting(0.0, low=0, added=True)  # later blocks' attention starts as this copy

    def settle(self) -> None:
        if self.width % self.heads:
            message = f"model.width {self.width} is not a multiple of model.heads {self.heads}"
            self.refuse(message, "width", "heads")
        if self.init == "gpt2":
            self.reset("lookback", "tied", "copying")
        elif self.width < 8:
            self.refuse("model.init 'tuned' needs a model.width of at least 8", "init", "width")
        else:
            self.assign(lookback=min(self.lookback, self.heads))

    @staticmethod
    def size_name(*shape: int) -> str:
        """The paper's name for a size, or layers/heads/width."""
        names = (name for name, size in SIZES.items() if size == shape)
        return next(names, "/".join(map(str, shape)))

    @property
    def size(self) -> str:
        return self.size_name(self.layers, self.heads, self.width)


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Section):
    prefix = "train"

    steps: int = setting(500_000, low=1)
    batch: int = setting(64, low=1)
    examples: int = setting(100, low=0)  # N: a training prompt holds N + 1
    precision: Literal["fp32", "bf16"] = "fp32"

    optimizer: Literal["adam", "muon", "soap"] = "adam"
    lr: float = setting(1e-4, low=0)
    matrix_lr: float = setting(0.007, low=0)  # for the blocks' matrices, unless adam
    position_rate: float = setting(1.0, low=0)  # the position table's share of `lr`
    # Whether position_rate spares a backbone's own nn.Embedding. Sweeps set it where that matters.
    own_embeddings: bool = setting(False, added=True)
    beta1: float = setting(0.9, low=0, high=0.9999)
    beta2: float = setting(0.999, low=0, high=0.99999)
    warmup: int = setting(0, low=0)
    decay: float = setting(0.0, low=0, high=1)  # the last share of steps, over which rates fall
    clip: float = setting(0.0, low=0)  # 0 is no clipping

    curriculum: Literal["paper", "staged", "none"] = "paper"
    stage_lengths: tuple[float, ...] = setting((0.2, 0.4), low=0, high=1)  # shares of N
    stage_ends: tuple[float, ...] = setting((0.35, 0.85), low=0, high=1)  # shares of the steps
    grow_dims: float = setting(0.0, low=0, high=1)  # share of steps over which x grows to d
    grow_rank: float = setting(0.0, low=0, high=1, added=True)  # x fills R^d only from this share
    # The share of steps over which the hidden layers spread from one function's to the prior's.
    grow_spread: float = setting(0.0, low=0, high=1, added=True)
    spread_power: float = setting(1.0, low=0.1, high=10, added=True)  # above 1, it starts slowly
    # The share of steps over which deep_linear's matrices grow from one to its whole pool.
    grow_matrices: float = setting(0.0, low=0, high=1, added=True)
    # What stage_ends, the grow_ fields and fade are shares of; 0 stands for train.steps.
    curriculum_steps: int = setting(0, low=0, added=True)
    late_weight: float = setting(0.0, low=0, high=8)  # the loss at n weighs (n + 1) ** this
    noise: float = setting(0.0, low=0, added=True)  # on the steps between x and y, as inputs
    # cot_internal's loss on the steps is gone at this share of the steps; 0 stands for FADE.
    fade: float = setting(0.0, low=0, high=1, added=True)

    pool: int = setting(0, low=0, added=True)  # functions to train on; 0 is a new one each prompt
    pool_seed: int = setting(0, low=0, added=True)

    def settle(self) -> None:
        if not self.pool:
            self.reset("pool_seed")
        for name in ("grow_spread", "grow_matrices"):
            if self.pool and getattr(self, name):
                message = f"train.{name} draws new functions, so it cannot go with train.pool"
                self.refuse(message, name, "pool")
        if not self.grow_spread:
            self.reset("spread_power")
        if not self.examples:
            self.assign(curriculum="none")
        if self.optimizer == "adam":
            self.reset("matrix_lr")
        if self.position_rate == 1:
            self.reset("own_embeddings")
        if self.grow_rank <= self.grow_dims:
            self.assign(grow_rank=0.0)
        if self.curriculum == "paper" and self.examples <= 25:
            self.assign(curriculum="none")
        if self.curriculum != "staged":
            self.reset("stage_lengths", "stage_ends")
            if not any(self.ramp_ends):
                self.reset("curriculum_steps")
        if len(self.stage_lengths) != len(self.stage_ends):
            message = "train.stage_lengths and train.stage_ends must be equally long"
            self.refuse(message, "stage_lengths", "stage_ends")
        if list(self.stage_ends) != sorted(self.stage_ends):
            self.refuse("train.stage_ends must not fall", "stage_ends")
        staged = self.stage_ends if self.curriculum == "staged" else ()
        last = max(*self.ramp_ends, *staged)
        if last * self.curriculum_steps >= self.steps:  # or no prompt would be as it is tested
            self.assign(curriculum_steps=max(1, int(FITTED_CURRICULUM * self.steps)))

    @property
    def ramp_ends(self) -> tuple[float, ...]:
        """Where each gradual curriculum ends, as a share of `curriculum_span`."""
        return self.grow_dims, self.grow_rank, self.grow_spread, self.fade, self.grow_matrices

    @property
    def curriculum_span(self) -> int:
        return self.curriculum_steps or self.steps


@dataclass(frozen=True, kw_only=True)
class EvalConfig(Section):
    """One evaluation of a trained model."""

    prefix = "eval"

    prompts: int = setting(10_000, low=BLOCKS)
    seed: int = setting(0, low=0)
    examples: int = setting(0, low=0)  # the largest n; 0 stands for train.examples
    step: int = setting(0, low=0, added=True)  # of the checkpoint to evaluate; 0 is the final one
    probes: tuple[str, ...] = setting((), added=True)  # to run beside ALWAYS; none stands for all
    stratified: bool = setting(False, added=True)  # on the function's size, for less noise

    # These corrupt the steps of the earlier examples, never those of the query.
    noise: float = setting(0.0, low=0, added=True)  # as a share of a step's usual size
    wrong: float = setting(0.0, low=0, high=1, added=True)  # share taken from another function
    at_layer: int = setting(0, low=0, added=True)  # of those two; 0 is all between x and y
    drop: int = setting(0, low=0, added=True)  # this layer's step is zero
    shuffle: int = setting(0, low=0, added=True)  # this layer's step belongs to another x

    input_scale: float = setting(1.0, low=1e-3, high=1e3, added=True)
    input_skew: float = setting(0.0, low=0, high=8, added=True)  # variances fall as i ** -this

    descent_steps: int = setting(0, low=0, added=True)  # of Theorem 1's transformer; 0 is none

    task: tuple[str, ...] = setting((), added=True)  # the task's changed fields, as name=JSON
    fresh: bool = setting(False, added=True)  # new functions, for a model trained on a pool
    pool: int = setting(0, low=0, added=True)  # the model's, which baselines may know
    pool_seed: int = setting(0, low=0, added=True)

    # The hashes of the sweep's files that define probes, baselines or metrics.
    code: tuple[str, ...] = setting((), added=True)
    split: Split = setting("test", added=True)  # a search ranks on prompts that are never reported

    def settle(self) -> None:
        if not (self.noise or self.wrong):
            self.reset("at_layer")
        if not self.pool:
            self.reset("fresh", "pool_seed")
        if self.probes:
            self.assign(probes=tuple(sorted({*ALWAYS, *self.probes})))

    @property
    def stream(self) -> object:
        """What seeds the prompts."""
        return self.seed if self.split == "test" else (self.split, self.seed)

    @property
    def corrupts(self) -> bool:
        return bool(self.noise or self.wrong or self.drop or self.shuffle)

    @property
    def perturbed(self) -> bool:
        is_shifted = (self.input_scale, self.input_skew) != (1, 0)
        return self.corrupts or is_shifted or self.fresh or bool(self.task)

    @property
    def on_pool(self) -> bool:
        return bool(self.pool) and not self.fresh

    @property
    def task_changes(self) -> dict[str, Any]:
        pairs = (change.partition("=") for change in self.task)
        return {name: json.loads(value) for name, _, value in pairs}

    @functools.cached_property
    def id(self) -> str:
        return digest(self.identity)


@dataclass(frozen=True, kw_only=True)
class HistoryConfig(Section):
    """What is measured during training. It changes neither the weights nor any id."""

    prefix = "history"

    points: int = setting(50, low=1)
    prompts: int = setting(1280, low=BLOCKS)
    examples: int = setting(0, low=0)  # the largest n; 0 stands for train.examples
    filtered: bool = False  # also run the filtering probe
    keep: tuple[int, ...] = setting((), low=1, added=True)  # the steps whose checkpoints stay

    probe: str = ""  # what a search ranks by, with the `code` and the `split` of its evaluation
    code: tuple[str, ...] = ()
    split: Split = "test"
    pool: int = 0  # the training's
    pool_seed: int = 0

    @functools.cached_property
    def evaluation(self) -> EvalConfig:
        shared = ("prompts", "examples", "code", "split", "pool", "pool_seed")
        return EvalConfig(**{name: getattr(self, name) for name in shared})
