"""The eager backward pass as a CUDA graph: the same kernels, with one launch and no compiler."""

import gc

import torch
from torch import Tensor

from cotsweep.models.chain_model import ChainModel
from cotsweep.training.batches import TrainingBatch
from cotsweep.training.gradients import difference_from_eager, eager_backward

CHECKED_STEPS = 2  # the second has other data and weights than were recorded


def _tensors(batch: TrainingBatch) -> list[Tensor]:
    return [*batch.inputs, *batch.targets, batch.weights]


class Recording:
    """One model's pass over batches of one shape. Drop the model's last one before making it."""

    def __init__(self, model: ChainModel, batch: TrainingBatch) -> None:
        self.model, self.unchecked = model, CHECKED_STEPS
        inputs, targets = ([step.clone() for step in chain] for chain in batch[:2])
        self.batch = TrainingBatch(inputs, targets, batch.weights.clone())
        self._record()

    def _record(self) -> None:
        model, current = self.model, torch.cuda.current_stream()
        self.graph = torch.cuda.CUDAGraph()
        # Graphs that are recorded on one stream share cuBLAS's workspace. So a trial that has a
        # stream of its own records there, and dead graphs go first, lest they free it later.
        torch.cuda.synchronize()
        gc.collect()
        torch.cuda.empty_cache()
        stream = torch.cuda.Stream() if current == torch.cuda.default_stream() else current
        with torch.cuda.stream(stream):
            eager_backward(model, self.batch)  # libraries set themselves up in their first call
            model.zero_grad()
            with torch.cuda.graph(self.graph, stream=stream):
                self.loss = eager_backward(model, self.batch)
        self.gradients = {parameter: parameter.grad for parameter in model.parameters()}

    def fits(self, batch: TrainingBatch) -> bool:
        return batch.weights.shape == self.batch.weights.shape

    def backward(self, batch: TrainingBatch) -> Tensor:
        """Sets the model's gradients to the batch's, and returns its loss."""
        if self.unchecked:
            self.unchecked -= 1
            self.model.zero_grad()
            if difference := difference_from_eager(self.model, batch, lambda _, b: self._replay(b)):
                raise RuntimeError(difference)
        return self._replay(batch)

    def _replay(self, batch: TrainingBatch) -> Tensor:
        torch._foreach_copy_(_tensors(self.batch), _tensors(batch))
        self.graph.replay()
        for parameter, gradient in self.gradients.items():
            parameter.grad = gradient
        return self.loss.clone()  # the next replay overwrites it
