"""The metric of token tasks."""

from __future__ import annotations

from cotsweep.evaluation.base import Metric
from cotsweep.system.lazy import torch
from cotsweep.tasks.base import Task
from cotsweep.tasks.tokens import chosen


class Accuracy(Metric):
    """The share of a step's symbols that are right."""

    kind = "accuracy"

    def applies(self, task: Task, step: int) -> bool:
        return bool(task._symbols_of(step))

    def measure(
        self, prediction: torch.Tensor, target: torch.Tensor, task: Task, step: int
    ) -> torch.Tensor:
        return (chosen(prediction) == target).to(target.dtype).mean(-1)
