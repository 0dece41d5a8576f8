"""A looped transformer: GPT-2's first block once, then its other blocks again and again."""

import torch
from transformers import GPT2Model

import cotsweep


class LoopedNet(torch.nn.Module):
    def __init__(self, gpt2: GPT2Model, loops: int) -> None:
        super().__init__()
        self.gpt2, self.loops = gpt2, loops

    def forward(self, x: torch.Tensor, positions: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        first, *others = self.gpt2.h
        x = x + self.gpt2.wpe(positions)  # [batch, tokens, width]
        for block in [first, *others * self.loops]:
            x = block(x, attention_mask=mask)
        return self.gpt2.ln_f(x)


class Looped(cotsweep.Backbone):
    kind = "looped"

    loops: int = cotsweep.setting(2, low=1)

    def build(self, gpt2: GPT2Model) -> torch.nn.Module:
        return LoopedNet(gpt2, self.loops)
