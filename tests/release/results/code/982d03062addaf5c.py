"""A task and a backbone as a user of the first release wrote them. Their ids hash this file."""

import torch

import cotsweep


class Squares(cotsweep.Task):
    kind = "squares"

    k: int = cotsweep.setting(3, low=1)

    def chain(self, x, generator):
        w = torch.randn(len(x), self.d, self.k, generator=generator) / self.d**0.5
        v = torch.randn(len(x), self.k, 1, generator=generator) / self.k**0.5
        s = (x @ w).square()
        return [x, s, s @ v]


class Recurrent(torch.nn.GRU):
    def forward(self, x):
        return super().forward(x)[0]


class Gru(cotsweep.Backbone):
    kind = "gru"

    def build(self, gpt2):
        width = gpt2.config.n_embd
        return Recurrent(width, width, 2, batch_first=True, dropout=0.2)


class Twice(torch.nn.Module):
    def __init__(self, gpt2):
        super().__init__()
        self.gpt2 = gpt2

    def forward(self, x, positions, mask):
        x = x + self.gpt2.wpe(positions)
        for block in [*self.gpt2.h] * 2:
            x = block(x, attention_mask=mask)
        return self.gpt2.ln_f(x)


class Repeated(cotsweep.Backbone):
    kind = "repeated"

    def build(self, gpt2):
        return Twice(gpt2)
