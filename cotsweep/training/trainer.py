"""One model's training, a step at a time. A step's data depends only on (seed, step)."""

import logging
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cotsweep.evaluation.prompts import with_noise
from cotsweep.models.backbone import Gpt2
from cotsweep.models.chain_model import PIECE_FLOATS, ChainModel
from cotsweep.models.trial import Trial
from cotsweep.tasks.sampling import Chain, draw, live_scales, seeded, subspace_scales
from cotsweep.training import schedule
from cotsweep.training.parameter_groups import make_optimizers

log = logging.getLogger(__name__)
COMPILE_FROM_STEPS = 2000  # shorter GPU runs end before compiling has paid for itself
COMPILED_SHAPES = 4


def weighted_loss(model: ChainModel, inputs: Chain, steps: Chain, weights: Tensor) -> Tensor:
    """Squared error summed over coordinates, averaged over steps, and weighted over examples."""
    bf16 = model.trial.train.precision == "bf16"
    with torch.autocast(weights.device.type, torch.bfloat16, enabled=bf16):
        predictions = model(inputs)
    errors = [
        (prediction.float() - steps[target]).square().sum((0, 2))
        for prediction, target in zip(predictions, model.targets, strict=True)
    ]
    return (torch.stack(errors).mean(0) * weights).sum()


class Trainer:
    def __init__(self, trial: Trial, device: torch.device, compiled: bool | None = None) -> None:
        self.trial, self.device, self.step = trial, device, 0
        self.model = ChainModel(trial).to(device)
        self.parameters = [p for p in self.model.parameters() if p.requires_grad]
        self.optimizers = make_optimizers(self.model, trial.train)
        if compiled is None:
            compiled = device.type == "cuda" and trial.train.steps >= COMPILE_FROM_STEPS
        self.compiled_loss: Callable[..., Tensor] | None = None
        if compiled:
            torch.compiler.reset()  # a process trains many models, and recompiles are limited
            self.compiled_loss = torch.compile(weighted_loss, mode="reduce-overhead", dynamic=False)

    def advance(self) -> Tensor:
        """Takes one step. The loss stays on the device, so that nothing waits for it."""
        train = self.trial.train
        if not isinstance(self.trial.backbone, Gpt2):  # it may use dropout
            self.model.train()
            torch.manual_seed(seeded("dropout", self.trial.seed, self.step).initial_seed())
        loss = self._backward(*self._batch())
        if train.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters, train.clip, foreach=True)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * schedule.rate_factor(train, self.step)
            optimizer.step()
        self._forget_gradients()
        self.step += 1
        return loss

    def _forget_gradients(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def _batch(self) -> tuple[Chain, Chain, Tensor]:
        """The shown steps as inputs and as targets, and each example's weight in the loss."""
        trial, train, d = self.trial, self.trial.train, self.trial.task.d
        examples = schedule.prompt_examples(train, self.step)
        generator = seeded("train", trial.seed, self.step, device=self.device)
        if (rank := schedule.live_rank(trial, self.step)) < d:
            own = seeded("subspace", trial.seed, self.step, device=self.device)
            scales = subspace_scales(d, rank, train.batch, own)
        else:
            scales = live_scales(d, schedule.live_dims(trial, self.step), self.device)
        inputs = steps = self.model.shown(
            draw(trial.task, train.batch, examples, generator, scales)
        )
        if train.noise:
            between = [with_noise(step, d, train.noise, generator) for step in steps[1:-1]]
            inputs = [steps[0], *between, steps[-1]]
        weights = torch.arange(1.0, examples + 1, device=self.device) ** train.late_weight
        return inputs, steps, weights / (weights.sum() * train.batch)

    def _backward(self, inputs: Chain, steps: Chain, weights: Tensor) -> Tensor:
        if self.compiled_loss is not None:
            try:
                return self._compiled_backward(self.compiled_loss, inputs, steps, weights)
            except torch._dynamo.exc.TorchDynamoException as error:
                log.warning("compiling failed, so training runs eagerly (%.200s)", error)
                self.compiled_loss = None
                self._forget_gradients()
        pieces = 1
        if self.device.type == "cpu":
            floats = len(steps[0]) * len(weights) * len(steps) * self.trial.model.width
            pieces = max(1, round(floats / PIECE_FLOATS))
        total = weights.new_zeros(())
        for piece in zip(*(step.chunk(pieces) for step in [*inputs, *steps]), strict=True):
            loss = weighted_loss(
                self.model, list(piece[: len(steps)]), list(piece[len(steps) :]), weights
            )
            loss.backward()
            total += loss.detach()
        return total

    def _compiled_backward(
        self, compiled_loss: Callable[..., Tensor], inputs: Chain, steps: Chain, weights: Tensor
    ) -> Tensor:
        # Each shape is compiled anew, so prompts are padded to a few lengths. Attention is causal
        # and the padding weighs nothing, so the gradient is the same.
        most = self.trial.train.examples + 1
        stride = math.ceil(most / COMPILED_SHAPES)
        padding = min(most, math.ceil(len(weights) / stride) * stride) - len(weights)
        pad = torch.nn.functional.pad
        torch.compiler.cudagraph_mark_step_begin()
        padded = ([pad(step, (0, 0, 0, padding)) for step in chain] for chain in (inputs, steps))
        loss = compiled_loss(self.model, *padded, pad(weights, (0, padding)))
        loss.backward()
        return loss.detach().clone()  # the CUDA graph reuses its output's memory

    def state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "model": self.model.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        self.model.load_state_dict(state["model"])
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
