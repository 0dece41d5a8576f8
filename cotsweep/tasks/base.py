"""The families of functions that prompts are drawn from. `core/tasks.py` draws them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from cotsweep.config.section import Kind, setting


@dataclass(frozen=True, kw_only=True)
class Task(Kind):
    prefix = "task"
    # Defaults of other sections that differ for this task, as dotted keys.
    defaults: ClassVar[Mapping[str, Any]] = {}

    d: int = setting(10, low=1)

    @property
    def layers(self) -> range:
        """The numbers of the chain's layers, from 1."""
        raise NotImplementedError

    @property
    def widths_of_chain(self) -> tuple[int, ...]:
        """The widths of x, of each step, and of y."""
        raise NotImplementedError

    @property
    def whole(self) -> "Task":
        """The task whose prompts and baselines this one shares."""
        return self
