"""The parity of k of d bits, with the pairwise parities of a binary tree as its steps."""

import torch

import cotsweep


class Parity(cotsweep.TokenTask):
    kind = "parity"

    d: int = cotsweep.setting(64, low=2)
    k: int = cotsweep.setting(32, low=2)

    def settle(self) -> None:
        if self.k > self.d or self.k.bit_count() > 1:
            self.refuse(f"task.k must be a power of two up to {self.d}, not {self.k}", "k", "d")

    def chain(self, x: torch.Tensor, generator: torch.Generator) -> list[torch.Tensor]:
        hidden = torch.rand(len(x), 1, self.d, generator=generator).argsort()[..., : self.k]
        chain, bits = [x], x.take_along_dim(hidden, dim=2)
        while bits.shape[-1] > 1:
            bits = bits[..., ::2] ^ bits[..., 1::2]
            chain.append(bits)
        return chain
