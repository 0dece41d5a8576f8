"""Theorem 1 as a program: softmax attention and ReLU layers whose weights are written down.

One pass filters a prompt down to the pairs of the layer that comes next, and fits that layer by
gradient descent. The same weights serve every layer and every prompt length. All is in float64,
and attention is not causal. `docs/theorem.md` walks through it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from cotsweep.tasks.sampling import Chain

SHARP = 60.0  # a lead in logits that leaves the other tokens less than one bit of a float64
SHUT = 1e6  # closes a ReLU gate on any smaller value
EPSILON, SINK = 1e-5, 30.0
RATE = 1.5  # over the trace of X'X, which bounds its largest eigenvalue

# The residual stream. A token arrives with its `value` and the encodings; the rest start at zero.
VECTORS = ("value", "previous", "key", "query", "residual", "answer")
ENCODINGS = ("one", "position", "position_squared", "log_count", "step", "is_test", "is_sink")
WORKING = ("last_step", "last_position", "log_tokens", "unwanted", "is_final")
NORMS = ("norm", "mean_norm", "log_trace")

Form = Tensor  # a linear map from the stream, [stream, outputs]


@dataclass(frozen=True)
class ReluLayer:
    up: Form
    down: Tensor

    @classmethod
    def of(cls, *units: tuple[Form, Form]) -> "ReluLayer":
        """Each pair adds relu(first) to the slots of the second."""
        up, down = zip(*(torch.broadcast_tensors(*unit) for unit in units), strict=True)
        return cls(torch.cat(up, dim=1), torch.cat(down, dim=1).T)

    def __call__(self, stream: Tensor) -> Tensor:
        return stream + (stream @ self.up).relu() @ self.down


@dataclass(frozen=True)
class Head:
    query: Form
    key: Form
    value: Form
    output: Form


@dataclass(frozen=True)
class AttentionLayer:
    heads: Sequence[Head]

    def __call__(self, stream: Tensor) -> Tensor:
        added = (
            (stream @ h.query @ (stream @ h.key).mT).softmax(-1) @ (stream @ h.value) @ h.output.T
            for h in self.heads
        )
        return sum(added, stream)


def _join(*forms: Form) -> Form:
    return torch.cat(forms, dim=1)


def _gated(value: Form, shut: Form, target: Form) -> list[tuple[Form, Form]]:
    """Adds `value` to `target` where `shut` is 0, and nothing where it is 1 or more."""
    return [(value - SHUT * shut, target), (-value - SHUT * shut, -target)]


def _spline(
    f: Callable[[float], float], knots: Sequence[float], x: Form, one: Form, target: Form
) -> list[tuple[Form, Form]]:
    """Adds f(x) - f(knots[0]), interpolated between the knots."""
    units, slope = [], 0.0
    for left, right in pairwise(knots):
        bend = (f(right) - f(left)) / (right - left) - slope
        units.append((x - left * one, bend * target))
        slope += bend
    return units


class LeakyMlp(Protocol):
    @property
    def widths_of_chain(self) -> tuple[int, ...]: ...
    @property
    def slope(self) -> float: ...


class ConstructedTransformer:
    def __init__(self, task: LeakyMlp) -> None:
        self.widths, self.slope = task.widths_of_chain, task.slope
        sizes = dict.fromkeys(VECTORS, max(self.widths))
        sizes |= dict.fromkeys(ENCODINGS + WORKING + NORMS, 1)
        identity = torch.eye(sum(sizes.values()), dtype=torch.float64)
        self.slots = dict(zip(sizes, identity.split(list(sizes.values()), dim=1), strict=True))
        self.filtering = self._filtering(**self.slots)
        self.preparing = self._preparing(**self.slots)
        self.descent_step = self._descent_step(**self.slots)
        self.activation = self._activation(**self.slots)

    def _filtering(self, **s: Form) -> list[ReluLayer | AttentionLayer]:
        """Leaves (input, output) in (`key`, `residual`) at each example's token of the next step,
        the same input in `query`, the last token's value in its `query`, and zeros elsewhere."""
        one, position = s["one"], s["position"]
        # Up to a constant, these logits are -SHARP * (j - (i - 1))^2.
        to_previous = Head(
            SHARP * _join(2 * (position - one), -one),
            _join(position, s["position_squared"]),
            s["value"],
            s["previous"],
        )
        to_last = Head(
            SHARP * one,
            position,
            _join(s["step"], position, s["log_count"]),
            _join(s["last_step"], s["last_position"], s["log_tokens"]),
        )
        ahead = s["step"] - s["last_step"] - one
        compare = ReluLayer.of(
            *((form, s["unwanted"]) for form in (ahead, -ahead, s["is_test"])),
            (s["last_step"] - (len(self.widths) - 3) * one, s["is_final"]),
        )
        keep = ReluLayer.of(
            *_gated(s["previous"], s["unwanted"], s["key"] + s["query"]),
            *_gated(s["value"], s["unwanted"], s["residual"]),
            *_gated(s["value"], s["last_position"] - position, s["query"]),
        )
        return [AttentionLayer([to_previous, to_last]), compare, keep]

    def _preparing(self, **s: Form) -> list[ReluLayer | AttentionLayer]:
        """Undoes the leaky ReLU, and finds log trace(X'X), which sets the size of a step."""
        one = s["one"]
        magnitudes = [0.0, *(2.0**power for power in range(-4, 11))]
        invert_and_square = ReluLayer.of(
            (-s["residual"] - SHUT * s["is_final"], (1 - 1 / self.slope) * s["residual"]),
            *_spline(lambda x: x * x, magnitudes, _join(s["key"], -s["key"]), one, s["norm"]),
        )
        average = AttentionLayer([Head(0 * one, one, s["norm"], s["mean_norm"])])
        norms = [2.0**power for power in range(-12, 25)]
        logarithm = ReluLayer.of(
            (one, math.log(norms[0]) * s["log_trace"]),
            (s["log_tokens"], s["log_trace"]),
            *_spline(math.log, norms, s["mean_norm"], one, s["log_trace"]),
        )
        return [invert_and_square, average, logarithm]

    def _descent_step(self, **s: Form) -> AttentionLayer:
        """r_i -= rate * sum_j (x_i . x_j) r_j, after which the last token's r is -W x.

        The sink takes nearly all attention, which fixes the softmax's denominator. The two heads
        then differ by 2 * EPSILON * exp(-SINK) / trace times linear attention.
        """
        gain = RATE * math.exp(SINK) / (2 * EPSILON)
        heads = [
            Head(
                _join(sign * EPSILON * s["query"], SINK * s["one"] + s["log_trace"]),
                _join(s["key"], s["is_sink"]),
                s["residual"],
                -sign * gain * s["residual"],
            )
            for sign in (1, -1)
        ]
        return AttentionLayer(heads)

    def _activation(self, **s: Form) -> ReluLayer:
        z, answer = -s["residual"], s["answer"]
        leak = (-z - SHUT * s["is_final"], (1 - self.slope) * answer)  # the last layer is linear
        return ReluLayer.of((z, answer), (-z, -answer), leak)

    def embed(self, examples: Chain, test: Sequence[Tensor]) -> Tensor:
        """A sink, the examples [prompts, n, width], then the test steps so far [prompts, width]."""
        period, size = len(self.widths), max(self.widths)

        def padded(steps: Sequence[Tensor]) -> list[Tensor]:
            return [functional.pad(step.double(), (0, size - step.shape[-1])) for step in steps]

        context = torch.stack(padded(examples), dim=2).flatten(1, 2)
        sink = context.new_zeros(len(context), 1, size)
        values = torch.cat([sink, context, torch.stack(padded(test), dim=1)], dim=1)
        position = torch.arange(values.shape[1], dtype=torch.float64)
        encodings = {
            "one": torch.ones_like(position),
            "position": position,
            "position_squared": position**2,
            "log_count": (position + 1).log(),
            "step": (position - 1).clamp_min(0) % period,
            "is_test": position > context.shape[1],
            "is_sink": position == 0,
        }
        encoded = sum(column[:, None] * self.slots[name].T for name, column in encodings.items())
        return values @ self.slots["value"].T + encoded

    def next_step(self, examples: Chain, test: Sequence[Tensor], descent_steps: int) -> Tensor:
        stream = self.embed(examples, test)
        descent = [self.descent_step] * descent_steps
        for layer in [*self.filtering, *self.preparing, *descent, self.activation]:
            stream = layer(stream)
        return (stream[:, -1] @ self.slots["answer"])[:, : self.widths[len(test)]]

    def predict(self, examples: Chain, x: Tensor, descent_steps: int) -> Tensor:
        """y [prompts, 1], with each predicted step appended to the prompt."""
        test = [x]
        while len(test) < len(self.widths):
            test.append(self.next_step(examples, test, descent_steps))
        return test[-1]
