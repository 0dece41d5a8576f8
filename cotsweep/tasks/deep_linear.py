"""Deep linear MLPs whose layers come from a small pool, with their exact estimators."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import ClassVar

from cotsweep.config.section import setting
from cotsweep.config.settings import EvalConfig
from cotsweep.system.lazy import torch
from cotsweep.tasks.base import Chunk, Estimator, Risk, Task
from cotsweep.tasks.sampling import Chain, draw_inputs, normal, seeded, squared_error
from cotsweep.tasks.solvers.posterior import SPANNED, least_squares


class DeepLinear(Task):
    """A product of orthogonal matrices, each picked from one fixed pool."""

    kind = "deep_linear"
    input_curricula = False
    defaults: ClassVar[Mapping[str, object]] = {
        "train.examples": 10,
        "train.curriculum": "none",
        "history.points": 200,
        "history.examples": 1,
        "history.filtered": True,
    }

    d: int = setting(5, low=1)
    depth: int = setting(6, low=1, high=256)
    pool: int = setting(4, low=1)
    pool_seed: int = setting(0, low=0)

    @property
    def widths_of_chain(self) -> tuple[int, ...]:
        return (self.d,) * (self.depth + 1)

    def draw_chain(
        self, prompts: int, examples: int, generator: torch.Generator, scales: torch.Tensor
    ) -> Chain:
        device = generator.device
        picks = torch.randint(self.pool, (self.depth, prompts), generator=generator, device=device)
        return _chain_through(self, picks, draw_inputs(prompts, examples, generator, scales))

    def _matrices_to_grow(self) -> int:
        # A subclass's own draw would be bypassed.
        return self.pool if type(self).draw_chain is DeepLinear.draw_chain else 0

    def _draw_from_first(
        self,
        matrices: float,
        prompts: int,
        examples: int,
        generator: torch.Generator,
        scales: torch.Tensor,
    ) -> Chain:
        """As `draw_chain`, from the pool's first `matrices`. A fraction weighs the last one."""
        uniform = torch.rand(self.depth, prompts, generator=generator, device=generator.device)
        picks = (matrices * uniform).long().clamp(max=self.pool - 1)
        return _chain_through(self, picks, draw_inputs(prompts, examples, generator, scales))

    def baselines(self, settings: EvalConfig) -> Mapping[str, Estimator]:
        # These take each step for the truth, so they are no limit on corrupted prompts.
        limit = {} if settings.on_pool else {"bayes": self._bayes}  # it knows of no train.pool
        return {} if settings.corrupts else limit | {"least_squares": self._fit}

    def _bayes(self, chunk: Chunk) -> Iterator[Risk]:
        composed = chunk.true[0]
        for layer in self.layers:
            inputs, outputs = chunk.true[layer - 1 : layer + 1]
            mean = pool_posterior(pool_of(self).double(), inputs, outputs)
            composed = (mean @ composed[..., None])[..., 0]
            yield chunk.score("per_layer", layer, (mean @ inputs[..., None])[..., 0])
        yield chunk.score("composed", self.depth, composed)

    def _fit(self, chunk: Chunk) -> Iterator[Risk]:
        for layer in self.layers:
            yield chunk.score("per_layer", layer, least_squares(*chunk.true[layer - 1 : layer + 1]))
        yield chunk.score("composed", self.depth, least_squares(chunk.true[0], chunk.true[-1]))


def _chain_through(task: DeepLinear, picks: torch.Tensor, x: torch.Tensor) -> Chain:
    chain = [x]
    for weights in pool_of(task, x.device)[picks]:
        chain.append(chain[-1] @ weights.mT)
    return chain


@functools.cache
def pool_of(task: DeepLinear, device: torch.device | str = "cpu") -> torch.Tensor:
    """The fixed Haar-orthogonal matrices [pool, d, d]."""
    generator = seeded("pool", task.pool_seed)
    draws = [normal(generator, task.d, task.d) for _ in range(task.pool)]
    q, r = torch.linalg.qr(torch.stack(draws).double())
    # QR alone is not Haar: the signs of R's diagonal must move into Q.
    return (q * r.diagonal(dim1=1, dim2=2).sign()[:, None]).float().to(device)


def pool_posterior(pool: torch.Tensor, inputs: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
    """The mean [prompts, n, d, d] of the pool's matrices that fit the examples before each n."""
    misfit = squared_error(inputs[:, None] @ pool.mT, outputs[:, None])  # [prompts, pool, n]
    wrong = misfit > SPANNED * inputs.square().sum(-1)[:, None]
    fits = (wrong.cumsum(-1) == wrong).to(pool.dtype)
    return torch.einsum("bpn,pij->bnij", fits / fits.sum(1, keepdim=True), pool)
