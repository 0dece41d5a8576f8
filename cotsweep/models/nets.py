"""The two things that a model asks of its backbone, for GPT-2 and for a user's module.

`run` gives the outputs at the positions `asked` of a prompt. `branch` then gives those of further
tokens: mask[i, j] says whether new token i may see token j of the prompt and the branches so far.
"""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from cotsweep.models import fast_gpt2


class Gpt2Net:
    takes_mask = True

    def __init__(self, module: Any) -> None:
        self.module = module

    def outputs(self, tokens: Tensor) -> Tensor:
        """At every position, through transformers' own code."""
        return self.module(inputs_embeds=tokens).last_hidden_state

    def run(self, tokens: Tensor, asked: Tensor, past: list[Any] | None) -> Tensor:
        return fast_gpt2.prefill(self.module, tokens, asked, past)

    def branch(self, tokens: Tensor, positions: Tensor, mask: Tensor, past: list[Any]) -> Tensor:
        return fast_gpt2.decode(self.module, tokens, positions, mask, past)


class UserNet:
    """Keeps no keys or values: `past` holds the tokens, and each branch runs them again."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.takes_mask = len(inspect.signature(module.forward).parameters) >= 3

    def outputs(self, tokens: Tensor) -> Tensor:
        if not self.takes_mask:
            return self.module(tokens)
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        return self.module(tokens, positions, (positions <= positions[:, None])[None, None])

    def run(self, tokens: Tensor, asked: Tensor, past: list[Any] | None) -> Tensor:
        if past is not None:
            positions = torch.arange(tokens.shape[1], device=tokens.device)
            past += [tokens, positions, positions <= positions[:, None]]
        return self.outputs(tokens).index_select(1, asked)

    def branch(self, tokens: Tensor, positions: Tensor, mask: Tensor, past: list[Any]) -> Tensor:
        past[0], past[1] = torch.cat([past[0], tokens], dim=1), torch.cat([past[1], positions])
        past[2] = torch.cat([nn.functional.pad(past[2], (0, len(positions))), mask])
        if self.takes_mask:
            return self.module(past[0], past[1], past[2][None, None])[:, -len(positions) :]
        return torch.stack([self.module(past[0][:, seen])[:, -1] for seen in mask], dim=1)
