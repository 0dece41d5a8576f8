"""`block.cpp` as one autograd function: all of GPT-2's blocks in bf16, on a CPU that has it."""

import ctypes
import math
from typing import Any

import torch
from torch import Tensor

from cotsweep.native.build import call
from cotsweep.native.tiles import padded

HALF = 6  # parameters in half a block


def run_blocks(gpt2: Any, x: Tensor, positions: Tensor, kernels: ctypes.CDLL) -> Tensor:
    """The last block's outputs [batch, positions, width], for fp32 x [batch, tokens, width]."""
    layers = [
        layer
        for b in gpt2.h
        for layer in (b.ln_1, b.attn.c_attn, b.attn.c_proj, b.ln_2, b.mlp.c_fc, b.mlp.c_proj)
    ]
    parameters = [parameter for layer in layers for parameter in (layer.weight, layer.bias)]
    return _Blocks.apply(x, positions, gpt2.config.n_head, kernels, *parameters)


def _room(rows: int, columns: int) -> Tensor:
    return torch.empty(rows, columns, dtype=torch.bfloat16)


def _attention(x: Tensor, parameters: Any, heads: int, kernels: ctypes.CDLL) -> list[Any]:
    """Adds to x in place, and gives the backward pass's last arguments. So does `_feed`."""
    batch, tokens, width = x.shape
    groups = math.ceil(batch / (padded(tokens) // tokens))  # short prompts share a tile
    rows, columns = groups * padded(tokens), padded(width)
    normed, qkv, mixed = (_room(rows, parts * columns) for parts in (1, 3, 1))
    scales, log_sums = x.new_empty(rows), x.new_empty(heads * rows)
    saved: list[Any] = [normed, scales, qkv, mixed, log_sums, *x.shape, heads]
    call(kernels.attention_forward, x, parameters, *saved)
    return saved


def _feed(x: Tensor, parameters: Any, kernels: ctypes.CDLL) -> list[Any]:
    tokens, width = x.shape[0] * x.shape[1], x.shape[2]
    rows = padded(tokens)
    saved: list[Any] = [_room(rows, padded(width)), x.new_empty(rows), tokens, width]
    call(kernels.feed_forward, x, parameters, *saved)
    return saved


class _Blocks(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        positions: Tensor,
        heads: int,
        kernels: ctypes.CDLL,
        *parameters: Tensor,
    ) -> Tensor:
        ctx.kernels, ctx.shape, ctx.halves = kernels, x.shape, []
        ctx.save_for_backward(positions, *parameters)
        x = x.clone(memory_format=torch.contiguous_format)
        for start in range(0, len(parameters), 2 * HALF):
            middle, end = start + HALF, start + 2 * HALF
            ctx.halves.append(_attention(x, parameters[start:middle], heads, kernels))
            if end == len(parameters):
                x = x.index_select(1, positions)
            ctx.halves.append(_feed(x, parameters[middle:end], kernels))
        return x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_x: Tensor) -> tuple[Tensor | None, ...]:
        positions, *parameters = ctx.saved_tensors
        gradients = [torch.empty_like(parameter) for parameter in parameters]
        d_x = d_x.clone(memory_format=torch.contiguous_format)
        for index, saved in reversed(list(enumerate(ctx.halves))):
            own = slice(index * HALF, (index + 1) * HALF)
            kernel = ctx.kernels.feed_backward if index % 2 else ctx.kernels.attention_backward
            call(kernel, d_x, parameters[own], gradients[own], *saved)
            if index == len(ctx.halves) - 1:
                d_x = d_x.new_zeros(ctx.shape).index_add_(1, positions, d_x)
        return d_x, None, None, None, *gradients
