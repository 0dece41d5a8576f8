"""The interfaces of what an evaluation measures: probes, baselines and metrics."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cotsweep.config.registry import Part, Registry
from cotsweep.config.settings import EvalConfig
from cotsweep.models.trial import Trial
from cotsweep.system.lazy import torch
from cotsweep.tasks.base import Chunk, Estimator, Risk, Task, tested_task
from cotsweep.tasks.sampling import Chain

if TYPE_CHECKING:
    from cotsweep.models.chain_model import ChainModel, Rollout


@dataclass(frozen=True)
class Batch:
    """Some prompts of an evaluation, as the steps that the model's mode shows."""

    model: ChainModel
    steps: Chain
    noise: Chain  # standard normal, of the same shapes
    corrupted: Chain | None  # what earlier examples show, where the evaluation corrupts them
    others: Chain = field(default_factory=list)  # of other functions, where `blind` runs

    @functools.cached_property
    def rollout(self) -> Rollout:
        if self.corrupted:
            return self.model.rollout(self.corrupted, own=self.steps)
        return self.model.rollout(self.steps)


Predictions = Iterable[tuple[int, "torch.Tensor"]]


class Probe(Part):
    """A way to prompt a trained model. Its `kind` goes into the `probe` column."""

    prefix = "probe"

    def applies(self, trial: Trial, settings: EvalConfig) -> bool:
        """Whether to run on this model. By default, in every evaluation with true prompts."""
        return not settings.perturbed

    def predict(self, batch: Batch) -> Predictions:
        """Yields (role, prediction [prompts, examples, width]), to score on `batch.steps[role]`."""
        raise NotImplementedError(f"{type(self).__name__} needs predict(self, batch)")


class Baseline(Part):
    """An estimator for any task. Its `kind` goes into the `predictor` column."""

    prefix = "baseline"

    def applies(self, task: Task, settings: EvalConfig) -> bool:
        return True

    def estimate(self, chunk: Chunk) -> Iterable[Risk]:
        """Yields `chunk.score(probe, layer, prediction)` for each of its curves."""
        raise NotImplementedError(f"{type(self).__name__} needs estimate(self, chunk)")


class Metric(Part):
    """A score beside the risk, for every probe and baseline. Its `kind` names it in `metric`."""

    prefix = "metric"

    def applies(self, task: Task, step: int) -> bool:
        """Whether to score this step, an index into the chain. By default, every step."""
        return True

    def measure(
        self, prediction: torch.Tensor, target: torch.Tensor, task: Task, step: int
    ) -> torch.Tensor:
        """A number for each example, [prompts, examples], whose mean over prompts is stored."""
        raise NotImplementedError(
            f"{type(self).__name__} needs measure(self, prediction, target, task, step)"
        )


def metrics_for(settings: EvalConfig, registry: Registry) -> list[Metric]:
    """A user's metric runs only where the evaluation's id holds its code."""
    parts = registry["metric"].values()
    return [part() for part in parts if not part.source or part.source.hash in settings.code]


def probes_for(trial: Trial, settings: EvalConfig, registry: Registry) -> dict[str, Probe]:
    asked = settings.probes or registry["probe"]
    probes = {kind: probe() for kind, probe in registry["probe"].items() if kind in asked}
    return {kind: probe for kind, probe in probes.items() if probe.applies(trial, settings)}


def baselines_for(task: Task, settings: EvalConfig, registry: Registry) -> dict[str, Estimator]:
    task = tested_task(task, settings)
    general = [baseline() for baseline in registry["baseline"].values()]
    found = {b.kind: b.estimate for b in general if b.applies(task, settings)}
    return found | dict(task.hook("baselines")(settings))
