"""The interface of every task, built in or not. `docs/extending.md` shows how to write one."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from cotsweep.config.registry import Part
from cotsweep.config.section import setting
from cotsweep.config.settings import TESTED_TASK, EvalConfig
from cotsweep.errors import ConfigError
from cotsweep.system.lazy import torch
from cotsweep.tasks.sampling import Chain, draw_inputs, live_scales, seeded, squared_error


class Task(Part):
    """A family of functions with steps. Give it a `kind`, any fields, and `chain`.

    The other methods have defaults that suit real-valued steps. Where one takes `step`, that is an
    index into the chain: 0 for x.
    """

    prefix = "task"
    defaults: ClassVar[Mapping[str, object]] = {}  # for other sections' fields, as dotted keys
    input_curricula: ClassVar[bool] = True  # whether train.grow_dims and grow_rank may restrict x

    d: int = setting(10, low=1)

    def chain(self, x: torch.Tensor, generator: torch.Generator) -> Sequence[torch.Tensor]:
        """[x, s1, ..., y], each [prompts, examples, width], for normal x [prompts, examples, d].

        Draw one function for each prompt, and take all randomness from `generator`.
        """
        raise NotImplementedError(f"{type(self).__name__} needs chain(self, x, generator)")

    def draw_chain(
        self, prompts: int, examples: int, generator: torch.Generator, scales: torch.Tensor
    ) -> Chain:
        """Draws x and calls `chain`. Override it instead of `chain` to draw x yourself."""
        # x has a stream of its own, so that the functions do not depend on the prompts' length.
        for_x = seeded("inputs", generator.initial_seed(), device=generator.device)
        with torch.device(generator.device):
            return self.chain(draw_inputs(prompts, examples, for_x, scales), generator)  # type: ignore[return-value]

    def read_in(self, step: int, width: int) -> torch.nn.Module:
        """The layer that turns a step into a token of the model's `width`."""
        return torch.nn.Linear(self.widths_of_chain[step], width)

    def read_out(self, step: int, width: int) -> torch.nn.Module:
        """The layer that turns a hidden state into a prediction of a step."""
        return torch.nn.Linear(width, self.widths_of_chain[step])

    def feed_back(self, prediction: torch.Tensor, step: int) -> torch.Tensor:
        """The step that joins the prompt when the model continues from its own prediction."""
        return prediction

    def loss(self, prediction: torch.Tensor, target: torch.Tensor, step: int) -> torch.Tensor:
        """What training minimises, for each example: [prompts, examples]."""
        return squared_error(prediction, target)

    def risk(self, prediction: torch.Tensor, target: torch.Tensor, step: int) -> torch.Tensor:
        """What evaluations report, for each example: [prompts, examples]."""
        return squared_error(prediction, target) / self.d

    def baselines(self, settings: EvalConfig) -> Mapping[str, Estimator]:
        """This task's own estimators, by name. One replaces a general baseline of its name."""
        return {}

    def check_eval(self, settings: EvalConfig) -> None:
        """Raises `ConfigError` for an evaluation that makes no sense on this task."""
        for name in ("at_layer", "drop", "shuffle"):
            if (layer := getattr(settings, name)) and layer not in self.layers:
                message = f"eval.{name} is {layer}, but the task has no such layer"
                raise ConfigError(message, f"eval.{name}", "task.depth", "task.only_layer")
        if settings.corrupts and self.layers.start > 1:
            message = "with this task.only_layer a step is the input, and cannot be corrupted"
            raise ConfigError(message, "task.only_layer")
        steps = range(1, len(self.widths_of_chain) - 1)
        noisy = [settings.at_layer] if settings.at_layer else steps
        if settings.noise and any(map(self._symbols_of, noisy)):
            message = "eval.noise cannot be added to symbols; eval.wrong swaps some for others"
            raise ConfigError(message, "eval.noise", "task.kind")
        if self._symbols_of(0) and (settings.input_scale, settings.input_skew) != (1, 0):
            message = "x is symbols, which eval.input_scale and eval.input_skew cannot change"
            raise ConfigError(message, "eval.input_scale", "eval.input_skew", "task.kind")
        if settings.descent_steps and "theorem1" not in self.hook("baselines")(settings):
            message = "eval.descent_steps runs Theorem 1's transformer, which needs leaky_relu"
            raise ConfigError(message, "eval.descent_steps", "task.activation")

    # These are private so that they take no name from a user's task.
    def _symbols_of(self, step: int) -> int:
        """The size of a step's vocabulary; 0 for a real-valued step."""
        return 0

    def _as_stored(self, chain: Any) -> Any:
        """What `draw_chain` gave, in float32."""
        return chain

    def _matrices_to_grow(self) -> int:
        """How many matrices `_draw_from_first` serves train.grow_matrices with; 0 if it cannot."""
        return 0

    def _draw_from_first(
        self,
        matrices: float,
        prompts: int,
        examples: int,
        generator: torch.Generator,
        scales: torch.Tensor,
    ) -> Chain:
        raise NotImplementedError

    def _can_spread(self) -> bool:
        """Whether `_draw_near` serves train.grow_spread."""
        return False

    def _draw_near(
        self,
        centre: torch.Generator,
        spread: float,
        prompts: int,
        examples: int,
        generator: torch.Generator,
        scales: torch.Tensor,
    ) -> Chain:
        """As `draw_chain`, with functions near the one that `centre` draws; at 1, anywhere."""
        raise NotImplementedError

    def hook(self, name: str) -> Callable[..., Any]:
        """The method of this name, or its default where a field has the name."""
        shadowed = name in self.fields()
        return functools.partial(getattr(Task, name), self) if shadowed else getattr(self, name)

    @functools.cached_property
    def config(self) -> Mapping[str, Any]:
        """Earlier releases ignored these methods, so a file that has them gets other ids now."""
        names = ("draw_chain", "read_in", "read_out", "feed_back", "loss", "risk")
        own = [
            n
            for n in names
            if n not in self.fields() and getattr(type(self), n) is not getattr(Task, n)
        ]
        return {**super().config, "hooks": own} if own and self.source else super().config

    @functools.cached_property
    def widths_of_chain(self) -> tuple[int, ...]:
        """The widths of x, of each step, and of y. By default a trial draw finds them."""
        return _checked_widths(self)

    @property
    def layers(self) -> range:
        """The numbers of the chain's layers, from 1."""
        return range(1, len(self.widths_of_chain))

    @property
    def whole(self) -> Task:
        """The task whose prompts and baselines this one shares."""
        return self


def step_shapes(task: Task) -> list[tuple[int, int]]:
    """Each step's width and vocabulary, which decide its read-in and read-out."""
    return [(width, task._symbols_of(step)) for step, width in enumerate(task.widths_of_chain)]


def tested_task(task: Task, settings: EvalConfig) -> Task:
    """The task that an evaluation draws from: the training one, with `eval.task`'s changes."""
    return _changed(task, settings) if settings.task else task


@functools.lru_cache(maxsize=256)
def _changed(task: Task, settings: EvalConfig) -> Task:
    tested = dataclasses.replace(task, **settings.task_changes)
    if (step_shapes(tested), tested.layers) != (step_shapes(task), task.layers):
        keys = [TESTED_TASK + name for name in settings.task_changes]
        raise ConfigError(
            f"{' and '.join(keys)} must keep the steps as the model knows them, with widths "
            f"{list(task.widths_of_chain)} and the same layers and vocabularies",
            *keys,
        )
    return tested


class Risk(NamedTuple):
    probe: str  # "composed" or "per_layer"
    layer: int
    values: torch.Tensor  # [prompts, examples]


class Scored(Risk):
    """A risk that keeps its prediction, for metrics. It unpacks as a plain one does."""

    prediction: torch.Tensor


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some prompts of an evaluation, in float64, for a baseline to answer.

    Example n of `true` is the query that follows examples 0 to n - 1 of `shown`. The two differ
    only where the evaluation corrupts steps.
    """

    task: Task
    true: Chain
    shown: Chain
    settings: EvalConfig
    index: int
    redraw: Callable[[], tuple[int, torch.Generator, torch.Tensor]]  # prompts, generator, scales
    picked: torch.Tensor | None = None  # which of the functions that `redraw` gives these are
    # For each function of `train.pool`, a new generator from which `chain` draws it for one prompt.
    pool: Callable[[], list[torch.Generator]] = list

    def score(self, probe: str, layer: int, prediction: torch.Tensor) -> Risk:
        """The risk of a prediction [prompts, examples, width] of a layer's output."""
        risk = Scored(probe, layer, self.task.hook("risk")(prediction, self.true[layer], layer))
        risk.prediction = prediction
        return risk


Estimator = Callable[[Chunk], Iterable[Risk]]


def draw(
    task: Task,
    prompts: int,
    examples: int,
    generator: torch.Generator,
    scales: torch.Tensor | None = None,
) -> Chain:
    """One fresh function for each prompt, from a newly seeded generator and on its device."""
    scales = torch.ones(task.d, device=generator.device) if scales is None else scales
    return task._as_stored(task.draw_chain(prompts, examples, generator, scales))


def _checked_widths(task: Task) -> tuple[int, ...]:
    """Draws a tiny chain, so that a task's faults are named before anything trains."""
    prompts, examples = 3, 7  # unlike each other, so that swapped axes show

    def fault(problem: str) -> ConfigError:
        return ConfigError(f"the task '{task.kind}' {problem}", "task.kind")

    try:
        chain, again = (draw(task, prompts, examples, seeded("check")) for _ in range(2))
    except Exception as error:
        raise fault(f"cannot draw a chain: {task.explain(error)}") from None
    if not isinstance(chain, list | tuple) or len(chain) < 2:
        raise fault("must return a list [x, s1, ..., y] of at least x and y")
    for index, (step, repeated) in enumerate(zip(chain, again, strict=True)):
        if not isinstance(step, torch.Tensor):
            raise fault(f"returns a {type(step).__name__} as step {index}, not a tensor")
        if step.ndim != 3 or step.shape[:2] != (prompts, examples) or not step.shape[2]:
            raise fault(
                f"returns step {index} with shape {list(step.shape)} for {prompts} prompts of "
                f"{examples} examples; it must be [prompts, examples, width], even for a scalar"
            )
        if step.dtype != torch.float32 or not step.isfinite().all():
            raise fault(f"returns step {index} as {step.dtype}; it must be finite and float32")
        symbols = task._symbols_of(index)
        if symbols and not torch.equal(step, step.round().clamp(0, symbols - 1)):
            raise fault(f"returns step {index} with other symbols than 0 to {symbols - 1}")
        if not torch.equal(step, repeated):
            raise fault(f"draws step {index} from another source of randomness than `generator`")
    return tuple(step.shape[2] for step in chain)


@functools.cache
def flattened_step(task: Task, live: int) -> int | None:
    """The first step that turns constant in most prompts when x has only `live` coordinates."""

    def constant_shares(live: int) -> list[float]:
        chain = draw(task, 64, 16, seeded("check"), live_scales(task.d, live))
        return [float((step == step[:, :1]).flatten(1).all(1).float().mean()) for step in chain]

    pairs = enumerate(zip(constant_shares(task.d), constant_shares(live), strict=True))
    return next((step for step, (usual, early) in pairs if early >= usual + 0.5), None)
