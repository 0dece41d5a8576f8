"""The probes of a model, written once over chains."""

import math
from collections.abc import Collection, Iterator

import torch
from torch import Generator, Tensor

from cotsweep.config.settings import EvalConfig
from cotsweep.evaluation.curves import CurveKey, Curves
from cotsweep.evaluation.prompts import CHUNK, evaluation_chunks
from cotsweep.models.chain_model import PIECE_FLOATS, ChainModel
from cotsweep.tasks.sampling import Chain, normal, seeded, squared_error

PROBES = ("composed", "per_layer", "filtered", "filtered_control", "y_zero", "y_random")

Errors = Iterator[tuple[str, int, Tensor]]  # probe, role predicted, squared error [prompts, n]


def _probe(
    model: ChainModel, steps: Chain, shown: Chain | None, noise: Chain, probes: Collection[str]
) -> Errors:
    last = model.period - 1
    forced, fed_back = model.rollout(shown, own=steps) if shown else model.rollout(steps)
    yield "composed", last, squared_error(fed_back[-1], steps[last])
    if not model.trial.stepwise:
        return
    for role in model.targets:
        yield "per_layer", role, squared_error(forced[role - 1], steps[role])
        # The query is treated like the examples: a causal model never sees its target.
        for probe, kept in {"filtered": (role - 1, role), "filtered_control": (role - 1,)}.items():
            if probe in probes:
                prompt = [steps[r] if r in kept else noise[r] for r in range(model.period)]
                yield probe, role, squared_error(model(prompt)[role - 1], steps[role])
    like_y = math.sqrt(model.trial.task.d / model.widths[last])  # E|y|^2 = d
    for probe, scale in {"y_zero": 0.0, "y_random": like_y}.items():
        if probe in probes:
            predictions = model([*steps[:last], scale * noise[last]])
            for role in model.targets[:-1]:
                yield probe, role, squared_error(predictions[role - 1], steps[role])


def _noise_like(steps: Chain, generator: Generator) -> Chain:
    """Drawn for a whole chunk, example by example, so fewer or shorter prompts are a prefix."""
    widths = [step.shape[-1] for step in steps]
    noise = normal(generator, steps[0].shape[1], CHUNK, sum(widths)).transpose(0, 1)
    return list(noise[: len(steps[0])].split(widths, dim=-1))


def evaluate(
    model: ChainModel, settings: EvalConfig, curves: Curves, probes: Collection[str] = PROBES
) -> Iterator[float]:
    """Fills `curves` in fp32, yielding the share done so that the caller can stop or report."""
    task, device = model.trial.task, next(model.parameters()).device
    floats = (settings.examples + 1) * model.period * model.trial.model.width
    piece = max(1, PIECE_FLOATS // floats) if device.type == "cpu" else CHUNK
    model.eval()
    probes = () if settings.perturbed else probes  # only composed and per-layer risk
    for index, prompts in enumerate(evaluation_chunks(task, settings)):
        steps, shown = map(model.shown, prompts)
        noise = _noise_like(steps, seeded("probe", settings.seed, index))
        for first in range(0, len(steps[0]), piece):
            true, seen, random = (
                [step[first : first + piece].to(device) for step in part]
                for part in (steps, shown, noise)
            )
            with torch.no_grad():
                results = list(
                    _probe(model, true, seen if settings.corrupts else None, random, probes)
                )
            for probe, role, errors in results:
                layer = task.layers[model.trial.shown[role] - 1]
                curves.add(CurveKey("model", probe, layer), errors.cpu().numpy() / task.d)
            yield (index * CHUNK + first) / settings.prompts
