"""A faster forward pass over the weights of transformers' `GPT2Model`, with the same outputs.

It skips the positions that nobody reads, uses `kernels.cpp` on a CPU (`block.cpp` in bf16), and can
answer one more token for every example of a prompt in a single pass.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cotsweep.models.fp32_attention import in_fp32
from cotsweep.native import blocks, kernels, tiles
from cotsweep.native.build import library

KeysAndValues = list[Tensor]  # for each block, [batch, tokens, 2 * width]


def _kernels_for(gpt2: Any, x: Tensor) -> ctypes.CDLL | None:
    if x.device.type != "cpu" or x.dtype != torch.float32 or torch.compiler.is_compiling():
        return None
    width, heads = gpt2.config.n_embd, gpt2.config.n_head
    return library("kernels", HEAD=width // heads) if width % 4 == 0 else None


def _bf16_kernels_for(gpt2: Any, x: Tensor) -> ctypes.CDLL | None:
    if x.device.type != "cpu" or x.dtype != torch.float32 or torch.compiler.is_compiling():
        return None
    wanted = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    head = gpt2.config.n_embd // gpt2.config.n_head
    return tiles.tile_library("block") if wanted and head % 2 == 0 and x.numel() else None


def _linear(layer: Any, x: Tensor) -> Tensor:
    return functional.linear(x, layer.weight.T, layer.bias)


def _attend(qkv: Sequence[Tensor], heads: int, mask: Tensor | None) -> Tensor:
    q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in qkv)
    mixed = in_fp32(functional.scaled_dot_product_attention, q, k, v, mask, is_causal=mask is None)
    return mixed.transpose(1, 2).flatten(2)


def _finish_block(block: Any, x: Tensor, mixed: Tensor, native: ctypes.CDLL | None) -> Tensor:
    x = x + _linear(block.attn.c_proj, mixed)
    normed, up, down = block.ln_2(x), block.mlp.c_fc, block.mlp.c_proj
    if native is None:
        return x + _linear(down, functional.gelu(_linear(up, normed), approximate="tanh"))
    out = kernels.FeedForward.apply(normed.flatten(0, 1), up.weight, up.bias, down.weight, native)
    return x + out.view_as(x) + down.bias


def prefill(
    gpt2: Any, tokens: Tensor, output_positions: Tensor, kv_cache: KeysAndValues | None = None
) -> Tensor:
    """Hidden states at the ascending `output_positions`, for embeddings [batch, tokens, width]."""
    heads, width = gpt2.config.n_head, gpt2.config.n_embd
    x = tokens + gpt2.wpe.weight[: tokens.shape[1]]
    if kv_cache is None and (fused := _bf16_kernels_for(gpt2, x)) is not None:
        return gpt2.ln_f(blocks.run_blocks(gpt2, x, output_positions, fused))
    native = _kernels_for(gpt2, x)
    everywhere = torch.arange(tokens.shape[1], device=tokens.device)
    for index, block in enumerate(gpt2.h):
        is_last = index == len(gpt2.h) - 1
        qkv = _linear(block.attn.c_attn, block.ln_1(x))
        if kv_cache is not None:
            kv_cache.append(qkv[..., width:])
        if native is not None:
            rows = output_positions if is_last else everywhere
            mixed = kernels.CausalAttention.apply(qkv.float(), rows, heads, native)
        else:
            mixed = _attend(qkv.chunk(3, -1), heads, None)
            mixed = mixed.index_select(1, output_positions) if is_last else mixed
        x = _finish_block(
            block, x.index_select(1, output_positions) if is_last else x, mixed, native
        )
    return gpt2.ln_f(x)


def decode(
    gpt2: Any, tokens: Tensor, positions: Tensor, mask: Tensor, kv_cache: KeysAndValues
) -> Tensor:
    """Outputs for new tokens at `positions`, whose keys and values join `kv_cache`.

    mask[i, j] says whether new token i may see key j of the extended `kv_cache`.
    """
    heads, width = gpt2.config.n_head, gpt2.config.n_embd
    x = tokens + gpt2.wpe.weight[positions]
    native = _kernels_for(gpt2, x)
    for index, block in enumerate(gpt2.h):
        qkv = _linear(block.attn.c_attn, block.ln_1(x))
        kv_cache[index] = torch.cat([kv_cache[index], qkv[..., width:]], dim=1)
        mixed = _attend([qkv[..., :width], *kv_cache[index].chunk(2, -1)], heads, mask)
        x = _finish_block(block, x, mixed, native)
    return gpt2.ln_f(x)
