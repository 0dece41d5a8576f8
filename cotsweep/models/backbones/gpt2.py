"""transformers' GPT-2, of the size that `model` gives, run through `fast_gpt2`."""

from __future__ import annotations

import copy
import functools
from typing import TYPE_CHECKING

from cotsweep.config.settings import ModelConfig
from cotsweep.models.backbone import Backbone, Decoder, ModuleFacts
from cotsweep.system.lazy import torch

if TYPE_CHECKING:
    from transformers import GPT2Model


class Gpt2(Backbone):
    kind = "gpt2"
    seeds_dropout = False
    has_bf16_kernels = True

    def build(self, gpt2: GPT2Model) -> torch.nn.Module:
        return gpt2

    def describe_module(self, size: ModelConfig) -> ModuleFacts:
        return ModuleFacts(own_embeddings=False, keeps_start=True)

    def make_decoder(self, module: torch.nn.Module) -> Decoder:
        return Gpt2Decoder(module)


class Gpt2NoPositions(Gpt2):
    """Only the causal mask tells it where a token stands."""

    kind = "gpt2_no_positions"
    any_length = True
    gives_way = True

    def build(self, gpt2: GPT2Model) -> torch.nn.Module:
        from cotsweep.models.no_positions import NoPositions

        gpt2.add_module("wpe", NoPositions(gpt2.config.n_embd))
        return gpt2

    def describe_module(self, size: ModelConfig) -> ModuleFacts:
        return ModuleFacts(own_embeddings=False, keeps_start=False)  # looking back needs positions


class Gpt2Decoder(Decoder):
    takes_mask = False

    def __init__(self, module: torch.nn.Module) -> None:
        from cotsweep.models import fast_gpt2

        self.module = module
        self.prefill = functools.partial(fast_gpt2.prefill, module)  # type: ignore[method-assign]
        self.decode = functools.partial(fast_gpt2.decode, module)  # type: ignore[method-assign]

    def frozen(self) -> Decoder:
        from cotsweep.native import split

        if (kernels := split.kernels_for(self.module)) is None:
            return self
        decoder, passes = copy.copy(self), split.SplitGpt2(self.module, kernels)
        decoder.prefill, decoder.decode = passes.prefill, passes.decode  # type: ignore[method-assign]
        return decoder

    def outputs(self, tokens: torch.Tensor) -> torch.Tensor:
        """Goes through transformers' own code, which inspection hooks into."""
        return self.module(inputs_embeds=tokens).last_hidden_state
