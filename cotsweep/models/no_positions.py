"""What stands in for GPT-2's position table in a model without positions."""

import torch
from torch import Tensor, nn

MAX_TOKENS = 2**24


class NoPositions(nn.Module):
    """A table of zeros that is longer than any prompt, and takes the memory of one row."""

    row: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("row", torch.zeros(1, width), persistent=False)

    @property
    def weight(self) -> Tensor:
        return self.row.expand(MAX_TOKENS, -1)

    def forward(self, positions: Tensor) -> Tensor:
        return self.weight[positions]
