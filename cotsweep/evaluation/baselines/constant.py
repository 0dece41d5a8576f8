"""The baseline of token tasks, on which the linear fits make no sense."""

from __future__ import annotations

from collections.abc import Iterator

from cotsweep.config.settings import EvalConfig
from cotsweep.evaluation.base import Baseline
from cotsweep.system.lazy import torch
from cotsweep.tasks.base import Chunk, Risk, Task, step_shapes


class IgnoringX(Baseline):
    """The commonest symbol among the earlier y, the lowest in a tie; for a real y, the mean."""

    kind = "ignoring_x"
    gives_way = True

    def applies(self, task: Task, settings: EvalConfig) -> bool:
        return any(symbols for _, symbols in step_shapes(task))

    def estimate(self, chunk: Chunk) -> Iterator[Risk]:
        y, (_, symbols) = chunk.shown[-1], step_shapes(chunk.task)[-1]
        guess = torch.zeros_like(y)
        for n in range(1, y.shape[1]):
            guess[:, n] = y[:, :n].mode(1).values if symbols else y[:, :n].mean(1)
        yield chunk.score("composed", chunk.task.layers[-1], guess)
