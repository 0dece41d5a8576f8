"""The classes that a user's file derives from. Their annotated attributes become sweep fields."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from cotsweep.config.section import Kind
from cotsweep.models import backbone
from cotsweep.tasks import base

if TYPE_CHECKING:
    from torch import Generator, Tensor, nn


class Plugin(Kind):
    """Its ids hold a hash of its file, and its pickles the file itself, for any worker to run."""

    checks_defaults = True
    source: ClassVar[Any]  # a `loading.Source`, set when the file is loaded

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    @functools.cached_property
    def config(self) -> Mapping[str, Any]:
        return {**super().config, "code": self.source.hash}

    @functools.cached_property
    def identity(self) -> Mapping[str, Any]:
        return self.config

    def __reduce__(self) -> tuple[Any, ...]:
        values = {name: getattr(self, name) for name in self.fields()}
        return self.source.build, (self.prefix, self.kind, values)


class Task(Plugin, base.Task):
    """A family of functions with steps. Give it a `kind`, any fields, and `chain`."""

    def chain(self, x: "Tensor", generator: "Generator") -> Sequence["Tensor"]:
        """[x, s1, ..., y], each [prompts, examples, width], for normal x [prompts, examples, d].

        Draw one function for each prompt, and take all randomness from `generator`.
        """
        raise NotImplementedError(f"{type(self).__name__} needs chain(self, x, generator)")

    @functools.cached_property
    def widths_of_chain(self) -> tuple[int, ...]:
        from cotsweep.models.checks import chain_widths

        return chain_widths(self)

    @property
    def layers(self) -> range:
        return range(1, len(self.widths_of_chain))


class Backbone(Plugin, backbone.Backbone):
    """A causal sequence model. Give it a `kind`, any fields, and `build`."""

    def build(self, gpt2: Any) -> "nn.Module":
        """A module from tokens [batch, tokens, width] to outputs of the same shape.

        `gpt2` is a fresh `GPT2Model` of the trial's size, to take parts from or to ignore. The
        module is called as `forward(tokens, positions, mask)`, or else as `forward(tokens)`.
        """
        raise NotImplementedError(f"{type(self).__name__} needs build(self, gpt2)")
