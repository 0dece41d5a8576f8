"""Whether a layer's prediction ignores the steps that it does not need."""

import math
from typing import ClassVar

from cotsweep.config.settings import EvalConfig
from cotsweep.evaluation.base import Batch, Predictions, Probe
from cotsweep.models.trial import Trial


class StepwiseProbe(Probe):
    def applies(self, trial: Trial, settings: EvalConfig) -> bool:
        return trial.stepwise and not settings.perturbed and settings.split == "test"


class Filtered(StepwiseProbe):
    """Every step but a layer's input and output is noise."""

    kind = "filtered"
    keeps_output: ClassVar[bool] = True

    def predict(self, batch: Batch) -> Predictions:
        for role in batch.model.targets:
            # The query is treated like the examples: a causal model never sees its target.
            kept = slice(role - 1, role + 1 if self.keeps_output else role)
            prompt = list(batch.noise)
            prompt[kept] = batch.steps[kept]
            yield role, batch.model.predictions_of([role], prompt)[0]


class FilteredControl(Filtered):
    """The layer's output is noise too, which must ruin the prediction."""

    kind = "filtered_control"
    keeps_output = False


class RandomY(StepwiseProbe):
    """The examples' y is noise of its usual size, E|y|^2 = d."""

    kind = "y_random"
    gain: ClassVar[float] = 1.0

    def predict(self, batch: Batch) -> Predictions:
        model = batch.model
        y = self.gain * math.sqrt(model.trial.task.d / model.widths[-1]) * batch.noise[-1]
        roles = model.targets[:-1]
        return zip(roles, model.predictions_of(roles, [*batch.steps[:-1], y]), strict=True)


class ZeroY(RandomY):
    kind = "y_zero"
    gain = 0.0
