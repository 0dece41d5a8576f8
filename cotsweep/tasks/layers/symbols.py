"""The read-in and read-out of a step of symbols. They are linear, so the tuned start sets them."""

import math

import torch
from torch import Tensor, nn


class SymbolReadIn(nn.Linear):
    """Symbols [..., slots] to a token: the sum of an embedding for each slot's symbol."""

    def __init__(self, slots: int, symbols: int, width: int, d: int) -> None:
        super().__init__(slots * symbols, width)
        self.symbols = symbols
        self.gain = math.sqrt(d / (slots * (1 - 1 / symbols)))  # |input|^2 = d, as for a real step

    def forward(self, step: Tensor) -> Tensor:
        one_hot = step[..., None] == torch.arange(self.symbols, device=step.device)
        return super().forward(self.gain * (one_hot.to(self.weight) - 1 / self.symbols).flatten(-2))


class SymbolReadOut(nn.Linear):
    """A hidden state to logits [..., slots, symbols]."""

    def __init__(self, width: int, slots: int, symbols: int) -> None:
        super().__init__(width, slots * symbols)
        self.symbols = symbols

    def forward(self, hidden: Tensor) -> Tensor:
        return super().forward(hidden).unflatten(-1, (-1, self.symbols))
