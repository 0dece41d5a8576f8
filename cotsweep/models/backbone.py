"""The interface of every backbone: what lies between a model's read-ins and read-outs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from cotsweep.config.registry import Part
from cotsweep.config.settings import ModelConfig
from cotsweep.system.lazy import torch

if TYPE_CHECKING:
    from transformers import GPT2Config, GPT2Model

Cache = list["torch.Tensor"]  # what a decoder keeps of the tokens so far


class ModuleFacts(NamedTuple):
    own_embeddings: bool  # whether it has an nn.Embedding that is not GPT-2's
    keeps_start: bool  # whether it keeps GPT-2's positions and first block, which a start sets


class Backbone(Part):
    """A causal sequence model. Give it a `kind`, any fields, and `build`."""

    prefix = "backbone"
    seeds_dropout: ClassVar[bool] = True  # False saves time, if the module draws no random numbers
    any_length: ClassVar[bool] = False  # True allows longer prompts than it was trained on
    has_bf16_kernels: ClassVar[bool] = False  # True where its decoder runs through `block.cpp`

    def build(self, gpt2: GPT2Model) -> torch.nn.Module:
        """A module from tokens [batch, tokens, width] to outputs of the same shape.

        `gpt2` is a fresh `GPT2Model` of the trial's size, to take parts from or to ignore. The
        module is called as `forward(tokens, positions, mask)`, or else as `forward(tokens)`.
        """
        raise NotImplementedError(f"{type(self).__name__} needs build(self, gpt2)")

    def check_size(self, size: ModelConfig) -> None:
        """Raises `ConfigError` for a size that it cannot be built at."""

    def adopt_start(self, module: torch.nn.Module, gpt2: GPT2Model, size: ModelConfig) -> None:
        """Carries the tuned start from `gpt2` to the built module, if `build` has not kept it."""

    def make_decoder(self, module: torch.nn.Module) -> Decoder:
        """How the built module is run. Override it to bring a key-value cache."""
        return Decoder(module)

    def describe_module(self, size: ModelConfig) -> ModuleFacts:
        """Finds out by building it. A built-in backbone answers at once, to keep `plan` quick."""
        is_huge = size.width**2 * size.layers > 2**24  # it may not fit, and is refused later
        return _describe(self, ModelConfig() if is_huge else size)


@functools.cache
def _describe(backbone: Backbone, size: ModelConfig) -> ModuleFacts:
    from transformers import GPT2Model

    with torch.random.fork_rng(devices=[]):
        gpt2 = GPT2Model(sized_gpt2(size, positions=64, vocabulary=1))
        given, started = {*gpt2.modules()}, [gpt2.wpe.weight, gpt2.h[0].attn.c_attn.weight]
        started = [weight.detach().clone() for weight in started]
        try:
            module = backbone.build(gpt2)
            weights = list(module.parameters())
        except Exception:
            return ModuleFacts(False, True)  # `run` names the fault when it tries the model
    return ModuleFacts(
        own_embeddings=any(isinstance(m, torch.nn.Embedding) for m in {*module.modules()} - given),
        keeps_start=type(backbone).adopt_start is not Backbone.adopt_start
        or all(any(torch.equal(old, new) for new in weights) for old in started),
    )


def sized_gpt2(size: ModelConfig, positions: int, vocabulary: int) -> GPT2Config:
    from transformers import GPT2Config

    return GPT2Config(
        vocab_size=vocabulary,
        n_positions=positions,
        n_embd=size.width,
        n_layer=size.layers,
        n_head=size.heads,
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        use_cache=False,
        bos_token_id=None,
        eos_token_id=None,
    )


class Decoder:
    """Runs any causal module. Its cache is the tokens themselves, which `decode` runs again."""

    def __init__(self, module: Callable[..., Any]) -> None:
        self.module = module
        self.takes_mask = len(inspect.signature(getattr(module, "forward", module)).parameters) >= 3

    def frozen(self) -> Decoder:
        """A quicker decoder for the weights as they are now, without gradients; or else itself."""
        return self

    def outputs(self, tokens: torch.Tensor) -> torch.Tensor:
        """Returns the hidden states at every position."""
        if not self.takes_mask:
            return self.module(tokens)
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        return self.module(tokens, positions, (positions <= positions[:, None])[None, None])

    def prefill(
        self, tokens: torch.Tensor, output_positions: torch.Tensor, kv_cache: Cache | None
    ) -> torch.Tensor:
        """Returns the hidden states at `output_positions`, filling `kv_cache` if it is given."""
        if kv_cache is not None:
            positions = torch.arange(tokens.shape[1], device=tokens.device)
            kv_cache += [tokens, positions, positions <= positions[:, None]]
        return self.outputs(tokens).index_select(1, output_positions)

    def decode(
        self, tokens: torch.Tensor, positions: torch.Tensor, mask: torch.Tensor, kv_cache: Cache
    ) -> torch.Tensor:
        """Returns the hidden states of new tokens at `positions`, and adds them to `kv_cache`.

        mask[i, j] says whether new token i may see token j of the extended cache.
        """
        seen, at, sees = kv_cache
        seen, at = torch.cat([seen, tokens], dim=1), torch.cat([at, positions])
        sees = torch.cat([torch.nn.functional.pad(sees, (0, len(positions))), mask])
        kv_cache[:] = seen, at, sees
        if self.takes_mask:
            return self.module(seen, at, sees[None, None])[:, -len(positions) :]
        return torch.stack([self.module(seen[:, visible])[:, -1] for visible in mask], dim=1)
