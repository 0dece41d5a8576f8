"""Runs probes and baselines over an evaluation's prompts, and sums their risks into curves.

Both functions are generators that yield the share done, so that the caller can report or stop.
"""

from collections.abc import Collection, Iterator

import numpy as np
import torch
from torch import Generator, Tensor

from cotsweep.config.registry import Registry, built_in
from cotsweep.config.settings import ALWAYS, EvalConfig
from cotsweep.evaluation.base import Batch, Metric, baselines_for, metrics_for, probes_for
from cotsweep.evaluation.curves import CurveKey, Curves
from cotsweep.evaluation.prompts import (
    CHUNK,
    chunk_generator,
    input_scales,
    other_functions,
    samples,
)
from cotsweep.models.chain_model import PIECE_FLOATS, ChainModel
from cotsweep.tasks.base import Chunk, Scored, Task, tested_task
from cotsweep.tasks.pool import Pool
from cotsweep.tasks.sampling import Chain, normal, seeded

FROZEN_PIECES = 4  # in one pass of a frozen model, which keeps its own work in cache


def _noise_like(steps: Chain, generator: Generator) -> Chain:
    """Drawn for a whole chunk, example by example, so fewer or shorter prompts are a prefix."""
    widths = [step.shape[-1] for step in steps]
    noise = normal(generator, steps[0].shape[1], CHUNK, sum(widths)).transpose(0, 1)
    return list(noise[: len(steps[0])].split(widths, dim=-1))


def _measured(
    metrics: list[Metric], task: Task, step: int, prediction: Tensor, target: Tensor
) -> Iterator[tuple[str, np.ndarray]]:
    for metric in (metric for metric in metrics if metric.applies(task, step)):
        yield metric.kind, metric.measure(prediction, target, task, step).cpu().numpy()


def evaluate(
    model: ChainModel,
    settings: EvalConfig,
    curves: Curves,
    probes: Collection[str] | None = None,
    registry: Registry | None = None,
) -> Iterator[float]:
    """Fills `curves` in fp32, with every probe that applies, or with `probes` and ALWAYS."""
    trial, device = model.trial, next(model.parameters()).device
    task, metrics = tested_task(trial.task, settings), metrics_for(settings, registry or built_in())
    chosen = probes_for(trial, settings, registry or built_in())
    chosen = {k: p for k, p in chosen.items() if probes is None or k in (*ALWAYS, *probes)}
    floats = (settings.examples + 1) * model.period * trial.model.width
    piece = max(1, PIECE_FLOATS // floats) if device.type == "cpu" else CHUNK
    model.eval()
    # A user's probe may alter weights, take gradients, or mix the prompts of a piece.
    if chosen.keys() <= built_in()["probe"].keys() and (frozen := model.frozen()) is not model:
        model, piece = frozen, piece * FROZEN_PIECES
    for index, sample in enumerate(samples(task, settings)):
        steps, shown = map(model.shown, sample.prompts)
        others = model.shown(other_functions(task, settings, index)) if "blind" in chosen else []
        noise = _noise_like(steps, seeded("probe", settings.stream, index))
        for first in range(0, len(steps[0]), piece):
            rows = slice(first, min(first + piece, len(steps[0])))
            true, seen, random, foreign = (
                [step[rows].to(device) for step in part] for part in (steps, shown, noise, others)
            )
            batch = Batch(model, true, random, seen if settings.corrupts else None, foreign)
            weights = sample.weights[rows].numpy()
            with torch.no_grad():
                for kind, probe in chosen.items():
                    for role, prediction in probe.predict(batch):
                        step = trial.shown_steps[role]
                        risk = task.hook("risk")(prediction, true[role], step)
                        key = CurveKey("model", kind, task.layers[step - 1])
                        curves.add(key, risk.cpu().numpy(), weights)
                        for name, values in _measured(metrics, task, step, prediction, true[role]):
                            curves.add_metric(key, name, values, weights)
            yield (index * CHUNK + first) / settings.prompts


def evaluate_baselines(
    task: Task,
    settings: EvalConfig,
    curves: Curves,
    names: Collection[str] | None = None,
    registry: Registry | None = None,
) -> Iterator[float]:
    """Fills `curves` with every baseline that applies, or with those in `names`."""
    estimators = baselines_for(task, settings, registry or built_in())
    task, metrics = tested_task(task, settings), metrics_for(settings, registry or built_in())
    pool = Pool(settings.pool, settings.pool_seed)
    for index, (prompts, drawn, picked, weights) in enumerate(samples(task, settings)):

        def redraw(index: int = index, drawn: int = drawn) -> tuple[int, Generator, Tensor]:
            return drawn, chunk_generator(settings, index), input_scales(task.d, settings)

        true, shown = ([step.double() for step in chain] for chain in prompts)
        chunk = Chunk(task, true, shown, settings, index, redraw, picked, pool.generators)
        for name in estimators if names is None else (n for n in estimators if n in names):
            for scored in estimators[name](chunk):
                probe, layer, risk = scored
                curves.add(key := CurveKey(name, probe, layer), risk.numpy(), weights.numpy())
                if isinstance(scored, Scored):
                    measured = _measured(metrics, task, layer, scored.prediction, true[layer])
                    for metric, values in measured:
                        curves.add_metric(key, metric, values, weights.numpy())
        yield index * CHUNK / settings.prompts
