"""The paper's random MLPs, with their exact estimators."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Literal

from cotsweep.config.section import setting
from cotsweep.config.settings import EvalConfig
from cotsweep.system.lazy import np, torch
from cotsweep.tasks.base import Chunk, Estimator, Risk, Task
from cotsweep.tasks.sampling import Chain, draw_inputs, normal, seeded
from cotsweep.tasks.solvers import posterior
from cotsweep.tasks.solvers.posterior import Belief

TANH_SQUARED = 0.39429449  # E tanh(z)^2 for a standard normal z
DESCENT_NEURONS = 2


class ReluMlp(Task):
    """A random MLP with a scalar output, drawn afresh for each prompt."""

    kind = "relu_mlp"

    k: int = setting(8, low=1)
    depth: int = setting(2, low=2, high=256)
    widths: tuple[int, ...] = setting((), low=1)  # hidden widths, in place of k and depth
    activation: Literal["relu", "leaky_relu", "tanh"] = "relu"
    slope: float = setting(0.1, low=0, high=1)
    only_layer: int = setting(0, low=0)  # 0 is the whole chain

    def settle(self) -> None:
        if self.widths:
            self.assign(k=self.widths[0], depth=len(self.widths) + 1)
        if len(set(self.widths)) <= 1:
            self.reset("widths")
        if self.activation == "leaky_relu" and self.slope == 0:
            self.assign(activation="relu")
        if self.activation != "leaky_relu":
            self.reset("slope")
        if self.only_layer > self.depth:
            message = f"task.only_layer is {self.only_layer}, but there are {self.depth} layers"
            self.refuse(message, "only_layer", "depth")

    @property
    def hidden(self) -> tuple[int, ...]:
        return self.widths or (self.k,) * (self.depth - 1)

    @property
    def layers(self) -> range:
        return range(self.only_layer or 1, (self.only_layer or self.depth) + 1)

    @property
    def widths_of_chain(self) -> tuple[int, ...]:
        return (self.d, *self.hidden, 1)[self.layers.start - 1 : self.layers.stop]

    @property
    def whole(self) -> ReluMlp:
        return dataclasses.replace(self, only_layer=0) if self.only_layer else self

    def draw_chain(
        self, prompts: int, examples: int, generator: torch.Generator, scales: torch.Tensor
    ) -> Chain:
        weights = self.draw_weights(prompts, generator)
        return self._chain_through(weights, draw_inputs(prompts, examples, generator, scales))

    def _can_spread(self) -> bool:
        return type(self).draw_chain is ReluMlp.draw_chain  # or a subclass's would be bypassed

    def _draw_near(
        self,
        centre: torch.Generator,
        spread: float,
        prompts: int,
        examples: int,
        generator: torch.Generator,
        scales: torch.Tensor,
    ) -> Chain:
        """`spread` is the share of a hidden weight's variance that is new for each prompt.

        The last layer is always new, so that there is still something to learn in context.
        """
        *fresh, last = self.draw_weights(prompts, generator)
        hidden = [
            math.sqrt(spread) * own + math.sqrt(1 - spread) * fixed.to(own.device)
            for own, fixed in zip(fresh, self.draw_weights(1, centre)[:-1], strict=True)
        ]
        x = draw_inputs(prompts, examples, generator, scales)
        return self._chain_through([*hidden, last], x)

    def _chain_through(self, weights: list[torch.Tensor], x: torch.Tensor) -> Chain:
        *hidden, last = weights
        chain = [x]
        for matrices in hidden:
            chain.append(self.activate(chain[-1] @ matrices.mT))
        chain.append(chain[-1] @ last.mT)
        return chain[self.layers.start - 1 : self.layers.stop]

    def draw_weights(self, prompts: int, generator: torch.Generator) -> list[torch.Tensor]:
        """Each layer's matrices [prompts, outputs, inputs]."""
        hidden = [
            normal(generator, prompts, outputs, inputs) * math.sqrt(self.weight_variance(outputs))
            for inputs, outputs in zip((self.d, *self.hidden), self.hidden, strict=False)
        ]
        return [*hidden, normal(generator, prompts, 1, self.hidden[-1])]

    @property
    def _leak(self) -> float:
        return self.slope if self.activation == "leaky_relu" else 0.0

    def weight_variance(self, outputs: int) -> float:
        """The variance of a hidden layer's entries that gives every step E|s|^2 = d."""
        return 1 / self.d if self.activation == "tanh" else 2 / (1 + self._leak**2) / outputs

    def _tanh_gain(self, width: int) -> float:
        return math.sqrt(self.d / (width * TANH_SQUARED))  # tanh is bounded, so scale after it

    def activate(self, z: torch.Tensor) -> torch.Tensor:
        if self.activation == "tanh":
            return z.tanh() * self._tanh_gain(z.shape[-1])
        return torch.nn.functional.leaky_relu(z, self.slope) if self._leak else z.relu()

    def deactivate(self, s: torch.Tensor) -> torch.Tensor:
        """The inverse of `activate`, for tanh and leaky ReLU."""
        if self.activation == "tanh":
            return (s / self._tanh_gain(s.shape[-1])).clamp(-1 + 1e-7, 1 - 1e-7).atanh()
        return torch.nn.functional.leaky_relu(s, 1 / self.slope)

    def baselines(self, settings: EvalConfig) -> Mapping[str, Estimator]:
        found: dict[str, Estimator] = {}
        if not settings.corrupts:  # these take each step for the truth
            found |= {"bayes": self._bayes, "least_squares": self._fit_last_layer}
        if settings.on_pool:  # whose functions are neither the prior's, nor can be drawn again
            found.pop("bayes", None)
        elif self.activation == "relu":
            found["relu_descent"] = functools.partial(self._descent, centred=False)
            found["relu_descent_centred"] = functools.partial(self._descent, centred=True)
        if self.activation == "leaky_relu" and settings.descent_steps:
            found["theorem1"] = self._theorem
        return found

    def _bayes(self, chunk: Chunk) -> Iterator[Risk]:
        composed = Belief.certain(chunk.true[0])
        for layer in self.layers:
            alone = _given_true_input(self, chunk, layer)
            composed = alone if layer == 1 else self.bayes_layer(chunk.true, layer, composed)
            yield chunk.score("per_layer", layer, alone.mean)
        yield chunk.score("composed", self.depth, composed.mean)

    def _fit_last_layer(self, chunk: Chunk) -> Iterator[Risk]:
        yield chunk.score("per_layer", self.depth, _given_true_input(self, chunk, self.depth).mean)

    def bayes_layer(self, chain: Chain, layer: int, query: Belief) -> Belief:
        """The posterior of a layer's output at each query, after the examples before it."""
        inputs, outputs = chain[layer - 1], chain[layer]
        if layer == self.depth:
            return posterior.linear(inputs, outputs, query)
        prior = self.weight_variance(outputs.shape[-1])
        if self.activation == "relu":
            return self._activated(posterior.rectified(inputs, outputs, query, prior))
        return self._activated(posterior.linear(inputs, self.deactivate(outputs), query, prior))

    def _activated(self, before: Belief) -> Belief:
        """The moments of activate(z) for a Gaussian z."""
        mean, deviation = before.mean, before.variance.clamp_min(1e-24).sqrt()
        if self.activation == "tanh":
            nodes, weights = np.polynomial.hermite_e.hermegauss(32)
            first, second = torch.zeros_like(mean), torch.zeros_like(mean)
            for node, weight in zip(nodes, weights / weights.sum(), strict=True):
                value = self.activate(mean + deviation * node)
                first, second = first + weight * value, second + weight * value**2
        else:
            leak, z, power = self._leak, mean / deviation, mean**2 + deviation**2
            above = torch.special.ndtr(z)
            bump = deviation * torch.exp(-z * z / 2) / math.sqrt(2 * math.pi)
            first = leak * mean + (1 - leak) * (mean * above + bump)
            second = leak**2 * power + (1 - leak**2) * (power * above + mean * bump)
        return Belief(first, (second - first**2).clamp_min(0))

    def _descent(self, chunk: Chunk, centred: bool) -> Iterator[Risk]:
        """Neurons are alike, so a few are fitted and their error is scaled up to the layer."""
        error, mean_error = _descent_errors(self, chunk)
        miss = error - mean_error if centred else error
        yield Risk("per_layer", 1, miss.square().mean(-1) * self.hidden[0] / self.d)

    def _theorem(self, chunk: Chunk) -> Iterator[Risk]:
        from cotsweep.tasks.solvers.theorem import ConstructedTransformer

        built, steps = ConstructedTransformer(self), chunk.settings.descent_steps
        answers = [
            built.predict([step[:, :n] for step in chunk.shown], query, steps)
            for n, query in enumerate(chunk.true[0].unbind(1))
        ]
        yield chunk.score("composed", self.depth, torch.stack(answers, dim=1))


@functools.lru_cache(maxsize=1)  # two baselines share the last layer's
def _given_true_input(task: ReluMlp, chunk: Chunk, layer: int) -> Belief:
    return task.bayes_layer(chunk.true, layer, Belief.certain(chunk.true[layer - 1]))


@functools.lru_cache(maxsize=1)  # two baselines share it
def _descent_errors(task: ReluMlp, chunk: Chunk) -> tuple[torch.Tensor, torch.Tensor]:
    """The fitted neurons' errors [prompts, n, neurons], and their means over fresh queries."""
    from cotsweep.tasks.solvers.descent import descend_on_relu

    x, (drawn, generator, scales) = chunk.true[0].float(), chunk.redraw()
    outputs, shown = (c[1][..., :DESCENT_NEURONS].float() for c in (chunk.true, chunk.shown))
    true = task.draw_weights(drawn, generator)[0][chunk.picked, :DESCENT_NEURONS]
    start = normal(seeded("descent", chunk.settings.stream, chunk.index), drawn, *true.shape[1:])
    # The descent's rate suits N(0, I).
    fitted = descend_on_relu(x / scales.max(), shown / scales.max(), start[: len(x)] * 1e-3)
    # Over fresh queries, E relu(w.x) is the deviation of w.x over sqrt(2 pi).
    bias = (fitted * scales).norm(dim=-1) - (true * scales).norm(dim=-1)[:, None]
    return (fitted * x[:, :, None]).sum(-1).relu() - outputs, bias / math.sqrt(2 * math.pi)
