"""A sparse chain: each step picks a few coordinates of the one before, and flips some."""

import torch

import cotsweep


class Sparse(cotsweep.Task):
    kind = "sparse"

    d: int = cotsweep.setting(6, low=1)
    keep: int = cotsweep.setting(3, low=1)  # the width of each step between x and y
    depth: int = cotsweep.setting(2, low=1)

    def settle(self) -> None:
        if self.keep > self.d:
            self.refuse(f"task.keep is {self.keep}, but x has only {self.d}", "keep", "d")

    def chain(self, x: torch.Tensor, generator: torch.Generator) -> list[torch.Tensor]:
        chain = [x]  # each is [prompts, examples, width]
        for width in [self.keep] * (self.depth - 1) + [1]:
            prompts, _, inputs = chain[-1].shape
            picked = torch.rand(prompts, 1, inputs, generator=generator).argsort()[..., :width]
            signs = torch.randn(prompts, 1, width, generator=generator).sign()
            gain = (inputs / width) ** 0.5  # keeps E|step|^2 = d, so that predicting 0 scores 1
            chain.append(gain * signs * chain[-1].take_along_dim(picked, dim=2))
            if len(chain) == 2 <= self.depth:  # the first step keeps only what is positive
                chain[1] = 2**0.5 * chain[1].relu()
        return chain
