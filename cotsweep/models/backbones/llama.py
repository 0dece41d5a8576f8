"""transformers' Llama, of the size that `model` gives: rotary positions, RMSNorm and SwiGLU."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cotsweep.config.settings import ModelConfig
from cotsweep.errors import ConfigError
from cotsweep.models.backbone import Backbone, Decoder, ModuleFacts
from cotsweep.system.lazy import torch

if TYPE_CHECKING:
    from transformers import GPT2Model


class Llama(Backbone):
    kind = "llama"
    any_length = True
    seeds_dropout = False
    gives_way = True

    def check_size(self, size: ModelConfig) -> None:
        if (head := size.width // size.heads) % 2:
            message = (
                f"llama turns pairs of a head's coordinates, so it cannot have heads {head} wide"
            )
            raise ConfigError(message, "model.width", "model.heads", "backbone.kind")

    def build(self, gpt2: GPT2Model) -> torch.nn.Module:
        from transformers import LlamaConfig, LlamaModel

        width, heads = gpt2.config.n_embd, gpt2.config.n_head
        config = LlamaConfig(
            vocab_size=1,
            hidden_size=width,
            intermediate_size=8 * round(width / 3) or 8,  # about as many weights as GPT-2's MLP
            num_hidden_layers=gpt2.config.n_layer,
            num_attention_heads=heads,
            attention_bias=True,  # as in GPT-2; the tuned start looks back through it
            use_cache=False,
            bos_token_id=None,
            eos_token_id=None,
            attn_implementation=gpt2.config._attn_implementation,
        )
        llama = LlamaModel(config)
        llama.embed_tokens.requires_grad_(False)  # never read: tokens arrive as embeddings
        return llama

    def adopt_start(self, module: torch.nn.Module, gpt2: GPT2Model, size: ModelConfig) -> None:
        from cotsweep.models.tuned_start import start_llama

        start_llama(module, gpt2, size)

    def describe_module(self, size: ModelConfig) -> ModuleFacts:
        return ModuleFacts(own_embeddings=False, keeps_start=True)

    def make_decoder(self, module: torch.nn.Module) -> Decoder:
        def forward(x: torch.Tensor, positions: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
            given = {"position_ids": positions[None], "attention_mask": mask}
            return module(inputs_embeds=x, **given).last_hidden_state

        return Decoder(forward)
