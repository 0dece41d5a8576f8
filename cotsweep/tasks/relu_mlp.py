"""The families of functions that prompts are drawn from. `core/tasks.py` draws them."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

from cotsweep.config.section import setting
from cotsweep.tasks.base import Task


@dataclass(frozen=True, kw_only=True)
class ReluMlp(Task):
    """A random MLP with a scalar output, drawn afresh for each prompt."""

    kind = "relu_mlp"

    k: int = setting(8, low=1)
    depth: int = setting(2, low=2, high=256)
    widths: tuple[int, ...] = setting((), low=1)  # hidden widths, in place of k and depth
    activation: Literal["relu", "leaky_relu", "tanh"] = "relu"
    slope: float = setting(0.1, low=0, high=1)
    only_layer: int = setting(0, low=0)  # 0 is the whole chain

    def settle(self) -> None:
        if self.widths:
            self.assign(k=self.widths[0], depth=len(self.widths) + 1)
        if len(set(self.widths)) <= 1:
            self.reset("widths")
        if self.activation == "leaky_relu" and self.slope == 0:
            self.assign(activation="relu")
        if self.activation != "leaky_relu":
            self.reset("slope")
        if self.only_layer > self.depth:
            message = f"task.only_layer is {self.only_layer}, but there are {self.depth} layers"
            self.refuse(message, "only_layer", "depth")

    @property
    def hidden(self) -> tuple[int, ...]:
        return self.widths or (self.k,) * (self.depth - 1)

    @property
    def layers(self) -> range:
        return range(self.only_layer or 1, (self.only_layer or self.depth) + 1)

    @property
    def widths_of_chain(self) -> tuple[int, ...]:
        return (self.d, *self.hidden, 1)[self.layers.start - 1 : self.layers.stop]

    @property
    def whole(self) -> "ReluMlp":
        return dataclasses.replace(self, only_layer=0) if self.only_layer else self
