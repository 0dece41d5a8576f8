"""Risk against n, as evaluations hand it to the results folder."""

from dataclasses import dataclass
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
