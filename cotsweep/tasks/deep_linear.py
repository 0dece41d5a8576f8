"""The families of functions that prompts are drawn from. `core/tasks.py` draws them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from cotsweep.config.section import setting
from cotsweep.tasks.base import Task


@dataclass(frozen=True, kw_only=True)
class DeepLinear(Task):
    """A product of orthogonal matrices, each picked from one fixed pool."""

    kind = "deep_linear"
    defaults: ClassVar[Mapping[str, Any]] = {
        "train.examples": 10,
        "train.curriculum": "none",
        "history.points": 200,
        "history.examples": 1,
        "history.filtered": True,
    }

    d: int = setting(5, low=1)
    depth: int = setting(6, low=1, high=256)
    pool: int = setting(4, low=1)
    pool_seed: int = setting(0, low=0)

    @property
    def layers(self) -> range:
        return range(1, self.depth + 1)

    @property
    def widths_of_chain(self) -> tuple[int, ...]:
        return (self.d,) * (self.depth + 1)
