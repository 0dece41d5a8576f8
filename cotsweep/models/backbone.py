"""What lies between a model's read-ins and read-outs."""

from dataclasses import dataclass

from cotsweep.config.section import Kind


@dataclass(frozen=True, kw_only=True)
class Backbone(Kind):
    prefix = "backbone"


@dataclass(frozen=True, kw_only=True)
class Gpt2(Backbone):
    """transformers' GPT-2, of the size that `model` gives."""

    kind = "gpt2"
