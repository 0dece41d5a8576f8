"""`kernels.cpp` as autograd functions."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from cotsweep.native.build import call


class CausalAttention(torch.autograd.Function):
    """qkv [batch, tokens, 3 * width] to the outputs [batch, asked, width] at positions `asked`."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, asked: Tensor, heads: int, kernels: ctypes.CDLL) -> Tensor:
        qkv = qkv.contiguous()
        batch, tokens, packed = qkv.shape
        out = qkv.new_empty(batch, len(asked), packed // 3)
        log_sum = qkv.new_empty(batch, heads, len(asked))
        ctx.kernels, ctx.sizes = kernels, (batch, tokens, len(asked), heads)
        call(kernels.attention_forward, qkv, asked, out, log_sum, *ctx.sizes)
        ctx.save_for_backward(qkv, asked, out, log_sum)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, None, None, None]:
        qkv, asked, *_ = saved = ctx.saved_tensors
        d_qkv = torch.empty_like(qkv) if len(asked) == qkv.shape[1] else torch.zeros_like(qkv)
        call(ctx.kernels.attention_backward, *saved, d_out.contiguous(), d_qkv, *ctx.sizes)
        return d_qkv, None, None, None


class FeedForward(torch.autograd.Function):
    """gelu(x @ up + bias) @ down for x [rows, width], reusing the wide buffer in place.

    Under autocast the products are in bf16; the kernels always work in fp32.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, up: Tensor, bias: Tensor, down: Tensor, kernels: ctypes.CDLL
    ) -> Tensor:
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
        x, up, down = x.to(dtype), up.to(dtype), down.to(dtype)
        hidden = (x @ up).float()
        slope = torch.empty_like(hidden) if ctx.needs_input_grad[0] else None
        call(kernels.gelu_forward, hidden, bias, slope, *hidden.shape)
        ctx.kernels, hidden = kernels, hidden.to(dtype)
        ctx.save_for_backward(x, up, down, hidden, slope)
        return hidden @ down

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, None]:
        x, up, down, hidden, slope = ctx.saved_tensors
        d_down = hidden.T @ d_out
        d_hidden, d_bias = (d_out @ down.T).float(), slope.new_zeros(up.shape[1])
        call(ctx.kernels.gelu_backward, d_hidden, slope, d_bias, *hidden.shape)
        d_hidden = d_hidden.to(x.dtype)
        return d_hidden @ up.T, x.T @ d_hidden, d_bias, d_down, None
