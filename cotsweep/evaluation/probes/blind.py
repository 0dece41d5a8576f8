"""Whether a model that outputs only y reads the steps that its prompt shows."""

from cotsweep.config.settings import EvalConfig
from cotsweep.evaluation.base import Batch, Predictions, Probe
from cotsweep.models.trial import Trial


class Blind(Probe):
    """The steps between x and y are another function's. That costs only a model that reads them."""

    kind = "blind"

    def applies(self, trial: Trial, settings: EvalConfig) -> bool:
        only_reads = len(trial.shown_steps) > 2 and not trial.stepwise
        return only_reads and not settings.perturbed and settings.split == "test"

    def predict(self, batch: Batch) -> Predictions:
        x, *_, y = batch.steps
        yield batch.model.targets[-1], batch.model([x, *batch.others[1:-1], y])[-1]
