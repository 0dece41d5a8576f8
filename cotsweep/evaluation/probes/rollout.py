"""The risks that every figure starts from."""

from cotsweep.config.settings import EvalConfig
from cotsweep.evaluation.base import Batch, Predictions, Probe
from cotsweep.models.trial import Trial


class Composed(Probe):
    """y, with the query's own predicted steps fed back."""

    kind = "composed"

    def applies(self, trial: Trial, settings: EvalConfig) -> bool:
        return True

    def predict(self, batch: Batch) -> Predictions:
        yield batch.model.targets[-1], batch.rollout.y


class PerLayer(Probe):
    """Each step, given the query's true step before it."""

    kind = "per_layer"

    def applies(self, trial: Trial, settings: EvalConfig) -> bool:
        return trial.stepwise

    def predict(self, batch: Batch) -> Predictions:
        return zip(batch.model.targets, batch.rollout.teacher_forced, strict=True)
