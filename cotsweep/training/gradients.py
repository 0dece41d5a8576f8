"""The loss of a batch and its backward pass: eagerly, or compiled for a GPU."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from cotsweep.models.chain_model import PIECE_FLOATS, ChainModel
from cotsweep.tasks.sampling import Chain
from cotsweep.training.batches import TrainingBatch

COMPILED_SHAPES = 4

LossFunction = Callable[[ChainModel, Chain, Chain, Tensor], Tensor]


def weighted_loss(model: ChainModel, inputs: Chain, steps: Chain, weights: Tensor) -> Tensor:
    """The task's loss, summed over prompts, averaged over steps, and weighted over examples."""
    trial = model.trial
    with torch.autocast(weights.device.type, torch.bfloat16, trial.train.precision == "bf16"):
        predictions = model(inputs)
    losses = [
        model.loss(prediction.float(), steps[role], trial.shown_steps[role]).sum(0)
        for prediction, role in zip(predictions, model.targets, strict=True)
    ]
    return (torch.stack(losses).mean(0) * weights).sum()


def eager_backward(model: ChainModel, batch: TrainingBatch) -> Tensor:
    """Adds the batch's gradients to the model's, and returns its loss."""
    inputs, targets, weights = batch
    pieces = 1
    if weights.device.type == "cpu":
        floats = len(inputs[0]) * len(weights) * len(inputs) * model.trial.model.width
        pieces = max(1, round(floats / PIECE_FLOATS))
    total = weights.new_zeros(())
    for piece in zip(*(step.chunk(pieces) for step in [*inputs, *targets]), strict=True):
        loss = weighted_loss(model, [*piece[: len(inputs)]], [*piece[len(inputs) :]], weights)
        loss.backward()
        total += loss.detach()
    return total


def compile_loss() -> LossFunction:
    torch.compiler.reset()  # a process trains many models, and recompiles are limited
    return torch.compile(weighted_loss, mode="reduce-overhead", dynamic=False)


def compiled_backward(compiled: LossFunction, model: ChainModel, batch: TrainingBatch) -> Tensor:
    """As `eager_backward`. Each shape is compiled anew, so prompts are padded to a few lengths.

    Attention is causal and the padding weighs nothing, so the gradient is the same.
    """
    most, examples = model.trial.train.examples + 1, len(batch.weights)
    stride = math.ceil(most / COMPILED_SHAPES)
    padding = min(most, math.ceil(examples / stride) * stride) - examples
    torch.compiler.cudagraph_mark_step_begin()
    inputs, targets = ([pad(step, (0, 0, 0, padding)) for step in chain] for chain in batch[:2])
    loss = compiled(model, inputs, targets, pad(batch.weights, (0, padding)))
    loss.backward()
    return loss.detach().clone()  # the CUDA graph reuses its output's memory
