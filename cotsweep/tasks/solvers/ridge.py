"""Ridge regression for every prefix of a prompt."""

from __future__ import annotations

from cotsweep.system.lazy import torch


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
