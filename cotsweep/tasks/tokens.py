"""The interface of tasks whose steps are symbols. `docs/extending.md` shows how to write one."""

from __future__ import annotations

from typing import Any

from cotsweep.config.section import setting
from cotsweep.system.lazy import torch
from cotsweep.tasks.base import Task
from cotsweep.tasks.sampling import Chain, seeded


class TokenTask(Task):
    """A task whose steps are rows of symbols, numbered from 0. Give it a `kind` and `chain`.

    A step is one token, however many symbols it holds. Its prediction is logits
    [prompts, examples, width, symbols], its loss the cross-entropy, and its risk the share of
    wrong symbols. `chain` gets x as uniform symbols, and may return any integer type.
    """

    input_curricula = False

    vocabulary: int = setting(2, low=2, high=2**24)  # float32 holds every symbol exactly

    def symbols(self, step: int) -> int:
        """The size of a step's vocabulary; 0 makes that step real-valued."""
        return self.vocabulary

    def draw_chain(
        self, prompts: int, examples: int, generator: torch.Generator, scales: torch.Tensor
    ) -> Chain:
        if not self.symbols(0):
            return super().draw_chain(prompts, examples, generator, scales)
        for_x = seeded("inputs", generator.initial_seed(), device=generator.device)
        with torch.device(generator.device):
            x = torch.randint(self.symbols(0), (examples, prompts, self.d), generator=for_x)
            return self.chain(x.transpose(0, 1).contiguous(), generator)  # type: ignore[return-value]

    def _symbols_of(self, step: int) -> int:
        return self.symbols(step)

    def _as_stored(self, chain: Any) -> Any:
        if not isinstance(chain, list | tuple):
            return chain  # the check of the task names that
        is_whole = [isinstance(s, torch.Tensor) and not s.is_floating_point() for s in chain]
        return [
            step.float() if whole else step for step, whole in zip(chain, is_whole, strict=True)
        ]

    def read_in(self, step: int, width: int) -> torch.nn.Module:
        from cotsweep.tasks.layers.symbols import SymbolReadIn

        if symbols := self.symbols(step):
            return SymbolReadIn(self.widths_of_chain[step], symbols, width, self.d)
        return super().read_in(step, width)

    def read_out(self, step: int, width: int) -> torch.nn.Module:
        from cotsweep.tasks.layers.symbols import SymbolReadOut

        if symbols := self.symbols(step):
            return SymbolReadOut(width, self.widths_of_chain[step], symbols)
        return super().read_out(step, width)

    def feed_back(self, prediction: torch.Tensor, step: int) -> torch.Tensor:
        return chosen(prediction) if self.symbols(step) else prediction

    def loss(self, prediction: torch.Tensor, target: torch.Tensor, step: int) -> torch.Tensor:
        if not self.symbols(step):
            return super().loss(prediction, target, step)
        return -prediction.log_softmax(-1).gather(-1, target.long()[..., None]).sum((-2, -1))

    def risk(self, prediction: torch.Tensor, target: torch.Tensor, step: int) -> torch.Tensor:
        if not self.symbols(step):
            return super().risk(prediction, target, step)
        return (chosen(prediction) != target).to(target.dtype).mean(-1)


def chosen(prediction: torch.Tensor) -> torch.Tensor:
    """The likeliest symbols [prompts, examples, width] of logits; a baseline may give symbols."""
    return prediction.argmax(-1).to(prediction.dtype) if prediction.ndim == 4 else prediction
