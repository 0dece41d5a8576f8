"""Linear fits of each step to the one before, which assume nothing of the task."""

from __future__ import annotations

from collections.abc import Iterator

from cotsweep.config.settings import EvalConfig
from cotsweep.evaluation.base import Baseline
from cotsweep.system.lazy import torch
from cotsweep.tasks.base import Chunk, Risk, Task, step_shapes
from cotsweep.tasks.solvers.ridge import ridge


class LinearBaseline(Baseline):
    def applies(self, task: Task, settings: EvalConfig) -> bool:
        return not any(symbols for _, symbols in step_shapes(task))


class Ridge(LinearBaseline):
    kind = "ridge"

    def estimate(self, chunk: Chunk) -> Iterator[Risk]:
        fed_back = chunk.true[0]
        for layer in chunk.task.layers:
            queries = torch.stack([chunk.true[layer - 1], fed_back])
            alone, fed_back = ridge(chunk.shown[layer - 1], chunk.shown[layer], queries, 1.0)
            yield chunk.score("per_layer", layer, alone)
        yield chunk.score("composed", layer, fed_back)


class LeastSquares(LinearBaseline):
    kind = "least_squares"

    def estimate(self, chunk: Chunk) -> Iterator[Risk]:
        for layer in chunk.task.layers:
            fitted = ridge(chunk.shown[layer - 1], chunk.shown[layer], chunk.true[layer - 1], 1e-6)
            yield chunk.score("per_layer", layer, fitted)
