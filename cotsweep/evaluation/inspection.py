"""Looks inside a trained model: where its heads attend, and what its layers hold."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from transformers.models.gpt2.modeling_gpt2 import GPT2Block

from cotsweep.models.chain_model import ChainModel
from cotsweep.tasks.sampling import Chain

Row = dict[str, Any]
PENALTY = 1e-6  # of the linear probes, for each fitted token and unit of feature variance


class _Attention(TorchFunctionMode):
    """Keeps the weights of every call of SDPA, so that it serves any backbone built on that."""

    def __init__(self) -> None:
        super().__init__()
        self.weights: list[Tensor] = []  # [prompts, heads, queries, keys]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is functional.scaled_dot_product_attention and len(args) >= 3:
            keys = args[1]
            identity = torch.eye(keys.shape[-2]).expand(*keys.shape[:-1], -1)
            self.weights.append(func(args[0], keys, identity, *args[3:], **(kwargs or {})))
        return func(*args, **(kwargs or {}))


@torch.no_grad()
def trace(model: ChainModel, steps: Chain) -> tuple[list[Tensor], list[Tensor]]:
    """Each block's attention weights, and the states [prompts, tokens, width] at each depth."""
    states = [model.embed(steps)]
    blocks = [module for module in model.backbone.modules() if isinstance(module, GPT2Block)]
    hooks = [block.register_forward_hook(lambda _, __, out: states.append(out)) for block in blocks]
    try:
        with _Attention() as attention:
            outputs = model.net.outputs(states[0])
    finally:
        for hook in hooks:
            hook.remove()
    return attention.weights, states if blocks else [*states, outputs]


class Inspection:
    """Takes prompts a few at a time. Only queries in a prompt's second half count."""

    def __init__(self, model: ChainModel) -> None:
        self.model = model
        self.attention: Tensor | int = 0  # sums [blocks, heads, query role, own example, key role]
        self.queries = 0
        # For the fitted and the held-out prompts: sums of products of (state, 1, steps).
        self.moments: list[dict[tuple[int, int], Tensor]] = [{}, {}]

    def add(self, steps: Chain, held_out: bool) -> None:
        model, examples = self.model, steps[0].shape[1]
        weights, states = trace(model, steps)
        late = torch.arange(examples // 2, examples)
        roles = range(len(model.targets))
        self.queries += len(steps[0]) * len(late)
        if weights:
            self.attention = self.attention + torch.stack([self._by_role(w, late) for w in weights])
        moments = self.moments[held_out]
        for depth, state in enumerate(states):
            for role in roles:
                seen = state[:, late * model.period + role]
                parts = [seen, torch.ones_like(seen[..., :1]), *(step[:, late] for step in steps)]
                rows = torch.cat(parts, dim=-1).flatten(0, 1).double()
                moments[depth, role] = moments.get((depth, role), 0) + rows.T @ rows

    def _by_role(self, weights: Tensor, late: Tensor) -> Tensor:
        period, roles = self.model.period, len(self.model.targets)
        summed = weights.sum(0).double()
        whole = functional.pad(summed, (0, period - roles, 0, period - roles))
        grid = whole.unflatten(2, (-1, period)).unflatten(1, (-1, period))[:, late, :roles]
        own = (late[:, None] == torch.arange(grid.shape[3])).double()
        return torch.einsum("hnrms,onm->hros", grid, torch.stack([1 - own, own]))

    def _place(self, role: int) -> int:
        """A role's number in the task's chain: 0 for x, and otherwise the layer that gives it."""
        return self.model.trial.task.layers.start - 1 + self.model.trial.shown_steps[role]

    def attention_rows(self) -> list[Row]:
        if isinstance(self.attention, int):
            return []
        shares = self.attention / self.queries
        return [
            {
                "block": block + 1,
                "head": head + 1,
                "layer": self._place(self.model.targets[role]),
                "source": self._place(source),
                "own_example": bool(own),
                "weight": float(shares[block, head, role, own, source]),
            }
            for block, head, role, own, source in torch.ones_like(shares).nonzero().tolist()
        ]

    def readout_rows(self) -> list[Row]:
        model, rows = self.model, []
        features = model.trial.model.width + 1
        for (depth, role), fitted in self.moments[0].items():
            held = self.moments[1][depth, role]
            gram, count = fitted[:features, :features], held[features - 1, features - 1]
            ridge = PENALTY * gram.diagonal().mean() * torch.eye(features)
            probe = torch.linalg.solve(gram + ridge, fitted[:features, features:])
            residual = torch.cat([-probe, torch.eye(probe.shape[1])])
            errors = (residual * (held @ residual)).sum(0) / count
            variances = (
                held.diagonal()[features:] / count - (held[features - 1, features:] / count) ** 2
            )
            pieces = zip(errors.split(model.widths), variances.split(model.widths), strict=True)
            rows += [
                {
                    "depth": depth,
                    "source": self._place(role),
                    "layer": self._place(target),
                    "risk": float(error.sum()) / model.trial.task.d,
                    "r2": float(1 - error.sum() / variance.sum()),
                }
                for target, (error, variance) in enumerate(pieces)
            ]
        return rows
