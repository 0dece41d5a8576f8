"""The usual estimators of y from x, which see what ICL sees (Garg et al., 2022)."""

from __future__ import annotations

from collections.abc import Iterator

from cotsweep.config.settings import EvalConfig
from cotsweep.evaluation.base import Baseline
from cotsweep.system.lazy import torch
from cotsweep.tasks.base import Chunk, Risk, Task
from cotsweep.tasks.solvers.ridge import ridge

NEIGHBOURS = 3


class DirectBaseline(Baseline):
    gives_way = True

    def applies(self, task: Task, settings: EvalConfig) -> bool:
        return not (task._symbols_of(0) or task._symbols_of(len(task.layers)))

    def estimate(self, chunk: Chunk) -> Iterator[Risk]:
        prediction = self.predict(chunk.shown[0], chunk.shown[-1], chunk.true[0])
        yield chunk.score("composed", chunk.task.layers[-1], prediction)

    def predict(self, x: torch.Tensor, y: torch.Tensor, queries: torch.Tensor) -> torch.Tensor:
        """y at query n [prompts, n, width], from the examples before n. With none, it is zero."""
        raise NotImplementedError


class DirectLeastSquares(DirectBaseline):
    """The linear fit of least norm."""

    kind = "direct_least_squares"

    def predict(self, x: torch.Tensor, y: torch.Tensor, queries: torch.Tensor) -> torch.Tensor:
        return ridge(x, y, queries, 1e-6)


class NearestNeighbours(DirectBaseline):
    """The mean y of the three nearest x."""

    kind = "nearest_neighbours"

    def predict(self, x: torch.Tensor, y: torch.Tensor, queries: torch.Tensor) -> torch.Tensor:
        examples = x.shape[1]
        earlier = torch.ones(examples, examples, dtype=torch.bool).tril(-1)
        distances = torch.cdist(queries, x).masked_fill(~earlier, torch.inf)
        nearest = distances.topk(min(NEIGHBOURS, examples), largest=False).indices
        weights = torch.zeros_like(distances).scatter(-1, nearest, 1.0) * earlier
        return weights @ y / weights.sum(-1, keepdim=True).clamp_min(1)


class Averaging(DirectBaseline):
    """The linear map that is the mean of y times x."""

    kind = "averaging"

    def predict(self, x: torch.Tensor, y: torch.Tensor, queries: torch.Tensor) -> torch.Tensor:
        seen = torch.arange(x.shape[1]).clamp_min(1)[:, None]
        return (queries @ x.mT).tril(-1) @ y / seen
