"""`split.cpp` over a copy of a GPT-2's weights: forward passes alone, on a CPU that has AMX."""

import ctypes
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cotsweep.native.build import call, library
from cotsweep.native.tiles import SIDE, padded, to_tiles
from cotsweep.system.machine import processor_features

Layer = tuple[Tensor, Tensor]  # a weight [inputs, outputs] and a bias


def kernels_for(gpt2: Any) -> ctypes.CDLL | None:
    """None where they cannot run this model, or lack AMX and so would not beat fp32."""
    table = gpt2.wpe.weight
    suits = table.is_cpu and table.dtype == torch.float32 and table.shape[1] % SIDE == 0
    if not suits or not {"amx_bf16", "avx512_bf16"} <= {*processor_features().split()}:
        return None
    kernels = library("split", AMX=1)
    return kernels if kernels is not None and kernels.enable_tiles() else None


def _after_norm(norm: Any, linear: Any) -> Layer:
    return norm.weight[:, None] * linear.weight, norm.bias @ linear.weight + linear.bias


def _layers(block: Any, heads: int) -> list[Layer]:
    """In the kernel's order, with each head padded to whole tiles."""
    size = block.ln_1.weight.numel() // heads

    def by_head(columns: Tensor) -> Tensor:
        return functional.pad(columns.unflatten(-1, (-1, size)), (0, -size % SIDE)).flatten(-2)

    weight, bias = map(by_head, _after_norm(block.ln_1, block.attn.c_attn))
    inner, to_bits = heads * padded(size), math.log2(math.e) / math.sqrt(size)
    return [
        (weight[:, inner:], bias[inner:]),
        (weight[:, :inner] * to_bits, bias[:inner] * to_bits),
        (by_head(block.attn.c_proj.weight.T).T, block.attn.c_proj.bias),
        _after_norm(block.ln_2, block.mlp.c_fc),
        (block.mlp.c_proj.weight, block.mlp.c_proj.bias),
    ]


def _packed(weight: Tensor) -> Tensor:
    """The high and the low part of each paired tile, column by column."""
    high = weight.bfloat16()
    tiles = to_tiles(torch.stack([high, (weight - high).bfloat16()]))
    pairs = tiles.unflatten(4, (2, -1)).unflatten(3, (-1, 2))
    return pairs.permute(2, 1, 0, 5, 3, 6, 4).contiguous()


def _bits(mask: Tensor, lengths: list[int]) -> Tensor:
    """[tiles of queries, keys], a bit for each query. Each pass's keys start a new tile."""
    parts = [functional.pad(p, (0, -p.shape[1] % SIDE)) for p in mask.split(lengths, dim=1)]
    whole = functional.pad(torch.cat(parts, dim=1), (0, 0, 0, -len(mask) % SIDE))
    return (whole.unflatten(0, (-1, SIDE)).long() << torch.arange(SIDE)[:, None]).sum(1)


class SplitGpt2:
    """`fast_gpt2`'s two passes. Its cache holds each pass's positions, then its keys and values."""

    @torch.no_grad()
    def __init__(self, gpt2: Any, kernels: ctypes.CDLL) -> None:
        self.gpt2, self.kernels, self.heads = gpt2, kernels, gpt2.config.n_head
        self.blocks = [
            ([_packed(weight) for weight, _ in layers], [bias.clone() for _, bias in layers])
            for layers in (_layers(block, self.heads) for block in gpt2.h)
        ]

    def prefill(
        self, tokens: Tensor, output_positions: Tensor, kv_cache: list[Tensor] | None = None
    ) -> Tensor:
        positions = torch.arange(tokens.shape[1])
        mask = positions <= positions[:, None]
        return self.decode(tokens, positions, mask, kv_cache, output_positions)

    @torch.no_grad()
    def decode(
        self,
        tokens: Tensor,
        positions: Tensor,
        mask: Tensor,
        kv_cache: list[Tensor] | None,
        asked: Tensor | None = None,
    ) -> Tensor:
        x = (tokens + self.gpt2.wpe.weight[positions]).contiguous()
        (batch, count, width), earlier = x.shape, kv_cache or []
        lengths = [*map(len, earlier[::2]), count]
        sees, tiles = _bits(mask, lengths), torch.tensor([padded(n) // SIDE for n in lengths])
        kept: Any = [None] * len(self.blocks)
        if kv_cache is not None:
            row = 4 * self.heads * padded(width // self.heads)  # two parts of keys and of values
            kept = torch.empty(len(self.blocks), batch, padded(count), row, dtype=torch.bfloat16)
        for index, block in enumerate(self.blocks):
            sources, before = x, [cached[index] for cached in earlier[1::2]]
            if asked is not None and index == len(self.blocks) - 1:
                x, sees = x.index_select(1, asked), _bits(mask[asked], lengths)
            sizes = len(before), batch, x.shape[1], count, width, self.heads
            call(self.kernels.block, x, sources, *block, kept[index], before, tiles, sees, *sizes)
        if kv_cache is not None:
            kv_cache += [positions, kept]
        return self.gpt2.ln_f(x)
