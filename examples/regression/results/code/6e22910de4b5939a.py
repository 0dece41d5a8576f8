import torch

import cotsweep


class Linear(cotsweep.Task):
    kind = "linear"

    def chain(self, x, generator):
        return [x, x @ torch.randn(len(x), self.d, 1, generator=generator)]


class Repeating(torch.nn.Module):  # GPT-2, whose table of positions repeats beyond its end
    def __init__(self, gpt2):
        super().__init__()
        self.gpt2 = gpt2

    def forward(self, x, positions, mask):
        rows = positions[None] % self.gpt2.config.n_positions
        return self.gpt2(inputs_embeds=x, position_ids=rows, attention_mask=mask)[0]


class Absolute(cotsweep.Backbone):
    kind = "gpt2_absolute"
    any_length = True

    def build(self, gpt2):
        return Repeating(gpt2)
