"""The tuned start: sinusoidal positions, and first-block heads that look a few tokens back.

It builds in the pairing of each output with its input, which otherwise takes most of training.
No head starts on the filtering pattern, which is what the probes test for.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from transformers.models.gpt2.modeling_gpt2 import GPT2Attention, GPT2Model

from cotsweep.config.settings import ModelConfig
from cotsweep.models.trial import Trial

if TYPE_CHECKING:
    from transformers import LlamaModel

AMPLITUDE = 0.7  # of the position waves
FASTEST = 2.5  # radians a token
MAX_POSITION_DIMS = 16
LOOKBACK_GAIN = 2.0
READ_IN_STD = 0.5  # of a token's content, and of its role's bias
ROTARY_LOGIT = 8.0  # what each wave adds to the logit of the token that a rotary head looks at
ROTARY_SLOWEST = 0.02  # radians a token; slower waves hardly tell one token from another
BLOCK_GAIN = 0.6  # GPT-2's 0.02 suits a width near 900; this is the same rule at any width


def _frequencies(count: int, positions: int, period: int) -> Tensor:
    frequencies = torch.logspace(math.log10(FASTEST), math.log10(math.pi / positions), count)
    # Waves that repeat once an example tell a token its role.
    for harmonic in range(1, min(period // 2, count // 2) + 1):
        wanted = 2 * math.pi * harmonic / period
        frequencies[(frequencies - wanted).abs().argmin()] = wanted
    return frequencies


def _look_back(attention: GPT2Attention, index: int, head: int, frequencies: Tensor) -> None:
    """Head `index` attends `index + 1` tokens back, and copies a projection of what is there."""
    width, dims = attention.c_proj.weight.shape[0], 2 * len(frequencies)
    queries, keys, values = attention.c_attn.weight.view(width, 3, -1, head)[:, :, index].unbind(1)
    cos, sin = (frequencies * (index + 1)).cos().diag(), (frequencies * (index + 1)).sin().diag()
    rotate_back = torch.cat([torch.cat([cos, -sin], dim=1), torch.cat([sin, cos], dim=1)])
    for columns, matrix in ((queries, rotate_back), (keys, torch.eye(dims))):
        columns.zero_()
        columns[:dims, :dims] = LOOKBACK_GAIN * (head / 16) ** 0.25 * matrix
    values.copy_(torch.randn(width, head) / math.sqrt(width))
    values[:dims] = 0
    output = attention.c_proj.weight[index * head :][:head]
    output.normal_(std=READ_IN_STD / math.sqrt(head))
    output[:, :dims] = 0


def _tie(read_in: nn.Module, read_out: nn.Module, gain: float, d: int, position_dims: int) -> None:
    """Makes a step's read-in orthogonal, and its read-out the transpose.

    A wide step must pass from one to the other, and at random they are slow to line up.
    """
    if isinstance(read_in, nn.Linear) and isinstance(read_out, nn.Linear):
        content, widths = read_in.weight[position_dims:], read_in.in_features
        basis = nn.init.orthogonal_(torch.empty_like(content))
        content.copy_(basis * READ_IN_STD * math.sqrt(max(content.shape) / d))
        read_out.weight[:, position_dims:] = gain * math.sqrt(d / widths) * basis.T


def _copy(attention: GPT2Attention, gain: float, position_dims: int) -> None:
    """Makes value times output `gain` times the identity. Where heads look is left to chance."""
    basis = nn.init.orthogonal_(torch.empty_like(attention.c_proj.weight))
    attention.c_attn.weight[:, -len(basis) :] = BLOCK_GAIN * basis
    attention.c_proj.weight.copy_(gain / BLOCK_GAIN * basis.T)
    attention.c_proj.weight[:, :position_dims] = 0


def _waves(size: ModelConfig) -> int:
    return min(size.width // size.heads, size.width // 2, MAX_POSITION_DIMS) // 2


@torch.no_grad()
def start_read_out(trial: Trial, read_in: nn.Module, read_out: nn.Module) -> None:
    """Starts a further read-out of a step as `start_tuned` starts the others."""
    if isinstance(read_out, nn.Linear):
        nn.init.zeros_(read_out.weight)
    if trial.model.tied:
        _tie(read_in, read_out, trial.model.tied, trial.task.d, 2 * _waves(trial.model))


def _linear_layers(layers: nn.Module) -> list[nn.Linear]:
    return [layer for layer in layers.children() if isinstance(layer, nn.Linear)]


@torch.no_grad()
def start_tuned(trial: Trial, gpt2: GPT2Model, read_in: nn.Module, read_out: nn.Module) -> None:
    """Overwrites fresh weights. A task's own read-ins and read-outs are left, unless linear."""
    size = trial.model
    positions, head = len(gpt2.wpe.weight), size.width // size.heads
    waves = _waves(size)
    frequencies = _frequencies(waves, positions, len(trial.shown_steps))
    angles = torch.arange(positions)[:, None] * frequencies
    gpt2.wpe.weight.zero_()
    gpt2.wpe.weight[:, : 2 * waves] = AMPLITUDE * torch.cat([angles.cos(), angles.sin()], dim=1)
    for layer in _linear_layers(read_in):
        layer.weight.normal_(std=READ_IN_STD / math.sqrt(trial.task.d))  # E|step|^2 = d
        layer.weight[: 2 * waves] = 0
        if layer.bias is not None:
            layer.bias.normal_(std=READ_IN_STD)[: 2 * waves] = 0
    for layer in _linear_layers(read_out):
        nn.init.zeros_(layer.weight)
    for block in gpt2.h:
        for matrix in (block.attn.c_attn.weight, block.mlp.c_fc.weight):
            matrix.normal_(std=BLOCK_GAIN / math.sqrt(size.width))
    for index in range(size.lookback):
        _look_back(gpt2.h[0].attn, index, head, frequencies)
    for name, output in read_out.named_children() if size.tied else ():
        _tie(read_in.get_submodule(name), output, size.tied, trial.task.d, 2 * waves)
    for block in gpt2.h[1:] if size.copying else ():
        _copy(block.attn, size.copying, 2 * waves)


@torch.no_grad()
def start_llama(llama: LlamaModel, gpt2: GPT2Model, size: ModelConfig) -> None:
    """Gives a Llama the attention of a tuned `gpt2`, with heads that look back by rotation.

    Rotary positions turn queries and keys. So a constant key, and that key turned back as the
    query, meet best at a fixed distance.
    """
    for layer, block in zip(llama.layers, gpt2.h, strict=True):
        own, weights = layer.self_attn, block.attn.c_attn.weight.chunk(3, dim=1)
        projections = (own.q_proj, own.k_proj, own.v_proj, own.o_proj)
        for linear, weight in zip(projections, (*weights, block.attn.c_proj.weight), strict=True):
            linear.weight.copy_(weight.T)
        for linear in (layer.mlp.gate_proj, layer.mlp.up_proj):
            linear.weight.normal_(std=BLOCK_GAIN / math.sqrt(size.width))
    first, head = llama.layers[0].self_attn, size.width // size.heads
    frequencies = llama.rotary_emb.inv_freq
    lengths = math.sqrt(ROTARY_LOGIT * math.sqrt(head)) * (frequencies >= ROTARY_SLOWEST)
    for index in range(size.lookback):
        rows = slice(index * head, (index + 1) * head)
        for linear, turn in ((first.q_proj, -(index + 1)), (first.k_proj, 0)):
            angles = turn * frequencies
            linear.weight[rows] = 0
            linear.bias[rows] = torch.cat([lengths * angles.cos(), lengths * angles.sin()])
