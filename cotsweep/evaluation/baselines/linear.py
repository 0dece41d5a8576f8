"""Linear fits of each step to the one before, which assume nothing of the task."""

from __future__ import annotations

from collections.abc import Iterator

from cotsweep.evaluation.base import Baseline
from cotsweep.system.lazy import torch
from cotsweep.tasks.base import Chunk, Risk


class Ridge(Baseline):
    kind = "ridge"

    def estimate(self, chunk: Chunk) -> Iterator[Risk]:
        fed_back = chunk.true[0]
        for layer in chunk.task.layers:
            queries = torch.stack([chunk.true[layer - 1], fed_back])
            alone, fed_back = ridge(chunk.shown[layer - 1], chunk.shown[layer], queries, 1.0)
            yield chunk.score("per_layer", layer, alone)
        yield chunk.score("composed", layer, fed_back)


class LeastSquares(Baseline):
    kind = "least_squares"

    def estimate(self, chunk: Chunk) -> Iterator[Risk]:
        for layer in chunk.task.layers:
            fitted = ridge(chunk.shown[layer - 1], chunk.shown[layer], chunk.true[layer - 1], 1e-6)
            yield chunk.score("per_layer", layer, fitted)


def ridge(
    inputs: torch.Tensor, outputs: torch.Tensor, queries: torch.Tensor, penalty: float
) -> torch.Tensor:
    """Predictions at queries [..., prompts, n, width] from the examples before n, recursively."""
    prompts, examples, width = inputs.shape
    weights = inputs.new_zeros(prompts, outputs.shape[-1], width)
    inverse = torch.eye(width, dtype=inputs.dtype).repeat(prompts, 1, 1) / penalty
    predictions = []
    for n in range(examples):
        predictions.append((weights * queries[..., n, None, :]).sum(-1))
        x = inputs[:, n, None]
        spread = x @ inverse
        gain = spread / (1 + (spread * x).sum(-1, keepdim=True))
        weights.addcmul_(outputs[:, n, :, None] - (weights * x).sum(-1, keepdim=True), gain)
        inverse.addcmul_(spread.mT, gain, value=-1)
    return torch.stack(predictions, dim=-2)
