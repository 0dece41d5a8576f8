"""The numbers of one table row: means over seeds, paired differences, and their intervals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from cotsweep.report.intervals import half_width
from cotsweep.store import Store
from cotsweep.store.schemas import METRIC

Estimate = tuple[float, float, float]  # a value, and the two ends of its 95% interval
UNKNOWN: Estimate = (math.nan, math.nan, math.nan)


@dataclass(frozen=True)
class Curve:
    """One predictor's stored composed risk, from n = 0 to N."""

    store: Store
    file: str
    predictor: str
    layer: int
    risk: np.ndarray
    metrics: Mapping[str, np.ndarray] = field(default_factory=dict)
    column: str = "risk"  # of the stored rows

    def of_metric(self, name: str) -> "Curve":
        return replace(self, risk=self.metrics[name], column=METRIC + name)

    def blocks(self) -> np.ndarray:
        """[blocks of prompts, n]"""
        rows = self.store.read_table("blocks", [self.file]).to_pandas()
        own = (rows["predictor"] == self.predictor) & (rows["layer"] == self.layer)
        rows = rows[own & (rows["probe"] == "composed")]
        return rows.pivot(index="block", columns="n", values=self.column).to_numpy(float)


@dataclass(frozen=True)
class Sample:
    """A mean curve, and the independent curves whose spread gives its interval."""

    mean: np.ndarray  # [n]
    units: np.ndarray  # [seeds or blocks, n]
    over: str  # "seeds" or "prompts"

    @classmethod
    def of(cls, curves: Sequence[Curve]) -> "Sample":
        if len(curves) == 1:
            # The stored risk is exact; blocks differ in size, so their mean is not.
            return cls(curves[0].risk, curves[0].blocks(), "prompts")
        units = np.stack([curve.risk for curve in curves])
        return cls(units.mean(0), units, "seeds")

    def minus(self, other: "Sample") -> "Sample":
        return Sample(self.mean - other.mean, self.units - other.units, self.over)

    def risk(self, first: int, last: int) -> Estimate:
        """The mean over n from `first` to `last`."""
        if last >= len(self.mean):
            return UNKNOWN
        value = float(self.mean[first : last + 1].mean())
        margin = float(half_width(self.units[:, first : last + 1].mean(1)))
        return value, value - margin, value + margin

    def examples_needed(self, solved: float) -> tuple[Estimate, int]:
        """The first n at or below `solved`, infinite if a seed has none; and how many have none."""

        def first(curve: np.ndarray) -> float:
            return float(min(np.flatnonzero(curve <= solved), default=math.inf))

        if self.over == "prompts":  # where each edge of the curve's band gets there
            value, margin = first(self.mean), half_width(self.units)
            ends = first(self.mean - margin), first(self.mean + margin)
            return (value, *ends), int(math.isinf(value))
        needed = np.array([first(curve) for curve in self.units])
        if never := int(np.isinf(needed).sum()):
            return (math.inf, math.nan, math.nan), never
        value, spread = float(needed.mean()), float(half_width(needed))
        return (value, value - spread, value + spread), 0
