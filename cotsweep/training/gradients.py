"""The loss of a batch and its backward pass: eagerly, or compiled and checked against that."""

import contextlib
import dataclasses
import gc
import logging
import math
import os
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from cotsweep.config.section import digest
from cotsweep.models.chain_model import PIECE_FLOATS, ChainModel
from cotsweep.models.trial import Trial
from cotsweep.system import bundled, machine
from cotsweep.system.machine import has_tile_products
from cotsweep.tasks.sampling import Chain, seeded
from cotsweep.training.batches import TrainingBatch, training_batch

log = logging.getLogger(__name__)
COMPILED_SHAPES = 4
CHECK_CALLS = 3  # a CUDA graph warms up, is recorded, and only then is replayed
# The relative differences allowed, in the loss and in any one parameter's gradient.
TOLERANCES = {"fp32": (1e-4, 2e-3), "bf16": (1e-2, 1e-1)}
_problems: dict[str, str] = {}  # by kind of step; not kept on disk, since a remedy may follow

LossFunction = Callable[[ChainModel, Chain, Chain, Tensor], Tensor]


def weighted_loss(model: ChainModel, inputs: Chain, steps: Chain, weights: Tensor) -> Tensor:
    """The task's loss, summed over prompts, averaged over steps, and weighted over examples."""
    trial = model.trial
    with torch.autocast(weights.device.type, torch.bfloat16, trial.train.precision == "bf16"):
        predictions = model.trained_outputs(inputs)
    losses = [
        model.loss(prediction.float(), steps[role], trial.shown_steps[role]).sum(0)
        for role, prediction in predictions.items()
    ]
    if weights.ndim == 2:
        return (torch.stack(losses) * weights).sum()
    return (torch.stack(losses).mean(0) * weights).sum()


def eager_backward(model: ChainModel, batch: TrainingBatch) -> Tensor:
    """Adds the batch's gradients to the model's, and returns its loss."""
    inputs, targets, weights = batch
    pieces = 1
    if weights.device.type == "cpu":
        floats = len(inputs[0]) * weights.shape[-1] * len(inputs) * model.trial.model.width
        # The bf16 kernels tile their own work, and pack the weights anew for each piece.
        is_tiled = model.trial.train.precision == "bf16" and has_tile_products()
        pieces = max(1, round(floats / (8 * PIECE_FLOATS if is_tiled else PIECE_FLOATS)))
    total = weights.new_zeros(())
    for piece in zip(*(step.chunk(pieces) for step in [*inputs, *targets]), strict=True):
        loss = weighted_loss(model, [*piece[: len(inputs)]], [*piece[len(inputs) :]], weights)
        loss.backward()
        total += loss.detach()
    return total


def compile_loss(device: torch.device) -> LossFunction:
    torch.compiler.reset()  # a process trains many models, and recompiles are limited
    if device.type == "cpu":  # for checks alone: there the eager step has the faster kernels
        return torch.compile(weighted_loss, backend="aot_eager", dynamic=False)
    return torch.compile(weighted_loss, mode="reduce-overhead", dynamic=False)


def compiled_backward(compiled: LossFunction, model: ChainModel, batch: TrainingBatch) -> Tensor:
    """As `eager_backward`. Each shape is compiled anew, so prompts are padded to a few lengths.

    Attention is causal and the padding weighs nothing, so the gradient is the same.
    """
    most, examples = model.trial.train.examples + 1, batch.weights.shape[-1]
    stride = math.ceil(most / COMPILED_SHAPES)
    padding = min(most, math.ceil(examples / stride) * stride) - examples
    torch.compiler.cudagraph_mark_step_begin()
    inputs, targets = ([pad(step, (0, 0, 0, padding)) for step in chain] for chain in batch[:2])
    loss = compiled(model, inputs, targets, pad(batch.weights, (0, padding)))
    loss.backward()
    return loss.detach().clone()  # the CUDA graph reuses its output's memory


Backward = Callable[[ChainModel, TrainingBatch], Tensor]


def difference_from_eager(model: ChainModel, batch: TrainingBatch, backward: Backward) -> str:
    """How `backward` differs from the eager pass by more than rounding; "" if it does not."""
    passes = []
    for function in (eager_backward, backward):
        loss = float(function(model, batch))
        found = {
            name: torch.zeros_like(p) if p.grad is None else p.grad.clone()
            for name, p in model.named_parameters()
        }
        passes.append((loss, found))
        model.zero_grad()
    (eager_loss, eager), (loss, other) = passes
    for_loss, for_gradients = TOLERANCES[model.trial.train.precision]
    if not abs(loss - eager_loss) <= for_loss * abs(eager_loss):  # so that nan fails
        return f"its loss is {loss:.6g}, and the eager one {eager_loss:.6g}"
    # A gradient that should be zero is all rounding, so each is allowed a little of the whole.
    sizes = torch.stack([wanted.norm() for wanted in eager.values()]).tolist()
    errors = torch.stack([(other[name] - wanted).norm() for name, wanted in eager.items()]).tolist()
    floor = 1e-3 * math.hypot(*sizes)
    for name, off, size in zip(eager, errors, sizes, strict=True):
        if not off <= for_gradients * (size + floor):
            return f"its gradient of {name} is off by {off / (size + floor or 1):.1%}"
    return ""


def check_compiled(trial: Trial, device: torch.device) -> str:
    """Why the trial's compiled step cannot be trusted on this device; "" if it can.

    It tries the first and the last step's prompts on a model of its own, and leaves torch's random
    state as it was.
    """
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        model, generator = ChainModel(trial).to(device).train(), seeded("check")
        if difference_from_eager(model, training_batch(trial, 0, device), eager_backward):
            model.eval()  # it has dropout, whose draws the compiler makes in its own way
        try:
            backward = partial(compiled_backward, compile_loss(device))
            for call in range(2 * CHECK_CALLS):
                # New weights show a stale graph, and a zero read-out would hide all gradients.
                for weight in model.parameters():
                    weight.data += 0.02 * torch.randn(weight.shape, generator=generator).to(weight)
                step = 0 if call < CHECK_CALLS else trial.train.steps - 1
                batch = training_batch(dataclasses.replace(trial, seed=call), step, device)
                if difference := difference_from_eager(model, batch, backward):
                    return f"the compiled step differs from the eager one: {difference}"
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # graph capture raises its own, besides the compiler's
            return f"compiling failed: {' '.join(str(error).split())[:200] or repr(error)}"
    return ""


def _kind_of_step(trial: Trial, device: torch.device) -> str:
    """An id of what decides the compiled kernels. Seeds, rates and schedules do not."""
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
    versions = [str(torch.__version__), torch.version.cuda, bundled.code_version()]
    shapes = [trial.train.precision, trial.train.batch, trial.train.examples]
    return digest([card, versions, trial.identity | {"seed": None, "train": shapes}])


def checked_loss(trial: Trial, device: torch.device) -> LossFunction | None:
    """The compiled loss, or None with a note. Each kind of step is checked once on a machine."""
    kind = _kind_of_step(trial, device)
    passed = machine.cache_path() / f"compiled-{kind}.passed"
    if kind not in _problems and not os.path.exists(passed):
        _problems[kind] = check_compiled(trial, device)
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()  # the check's graphs would otherwise keep their memory
        if not _problems[kind]:
            with contextlib.suppress(OSError):
                (machine.cache_folder() / passed.name).touch()
    if problem := _problems.get(kind):
        log.warning("training runs eagerly, since %s; see 'cotsweep doctor'", problem)
        return None
    return compile_loss(device)
