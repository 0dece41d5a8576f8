"""Risk against n, as evaluations hand it to the results folder."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cotsweep.config.settings import BLOCKS
from cotsweep.errors import Diverged


class CurveKey(NamedTuple):
    predictor: str
    probe: str
    layer: int


@dataclass
class Curve:
    """Running sums of the prompts' errors. Prompt i belongs to block i mod BLOCKS."""

    sums: np.ndarray  # [BLOCKS, n]
    counts: np.ndarray  # [BLOCKS]
    squares: np.ndarray  # [n]
    metrics: dict[str, "Curve"] = field(default_factory=dict)  # of the same predictions

    @classmethod
    def empty(cls, length: int) -> "Curve":
        return cls(np.zeros((BLOCKS, length)), np.zeros(BLOCKS, dtype=np.int64), np.zeros(length))

    def add(self, errors: np.ndarray) -> None:
        """Takes the errors [prompts, n] of the next prompts."""
        errors = errors.astype(np.float64)
        blocks = (self.counts.sum() + np.arange(len(errors))) % BLOCKS
        np.add.at(self.sums, blocks, errors)
        np.add.at(self.counts, blocks, 1)
        self.squares += np.square(errors).sum(0)

    @property
    def risk(self) -> np.ndarray:
        return self.sums.sum(0) / self.counts.sum()

    @property
    def stderr(self) -> np.ndarray:
        prompts = self.counts.sum()
        return np.sqrt(np.maximum(self.squares / prompts - self.risk**2, 0) / (prompts - 1))

    @property
    def block_risks(self) -> np.ndarray:
        return self.sums / self.counts[:, None]


class Curves(dict[CurveKey, Curve]):
    def add(self, key: CurveKey, errors: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Takes the errors [prompts, n] of the next prompts, and any weights [prompts]."""
        if errors.ndim != 2:
            raise ValueError(f"a risk must be [prompts, examples], not {list(errors.shape)}")
        if not np.isfinite(errors).all():
            symptom = f"the {key.probe} risk of {key.predictor} is not finite"
            of_training = key.predictor == "model" and key.probe == "composed"
            raise Diverged(symptom) if of_training else FloatingPointError(symptom)
        if key not in self:
            self[key] = Curve.empty(errors.shape[1])
        self[key].add(errors if weights is None else errors * weights[:, None])

    def add_metric(self, key: CurveKey, name: str, values: np.ndarray, weights: np.ndarray) -> None:
        """Takes a metric [prompts, n] of the predictions whose errors `add` has just taken."""
        if values.shape != (shape := (len(weights), len(self[key].squares))):
            raise ValueError(f"the metric {name} must be {list(shape)}, not {list(values.shape)}")
        if not np.isfinite(values).all():
            raise FloatingPointError(f"the {key.probe} {name} of {key.predictor} is not finite")
        self[key].metrics.setdefault(name, Curve.empty(shape[1])).add(values * weights[:, None])


def after_first(curve: np.ndarray) -> np.ndarray:
    """The points [..., n] that a mean over n takes: from n = 1, unless n = 0 is all there is."""
    return curve[..., 1:] if curve.shape[-1] > 1 else curve
