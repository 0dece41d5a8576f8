"""When risks fall in training, from histories [replicates + 1, seeds, steps].

A history is read only now and then. Estimates use the readings' steps, and intervals allow for any
step between two readings, so that a coarse history cannot decide what it did not see.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cotsweep.report.claims.evidence import over_seeds
from cotsweep.report.claims.statistics import bounded_ratio, first_reaching, separate_windows
from cotsweep.report.claims.verdicts import Measure

Bounds = tuple[np.ndarray, np.ndarray]  # the least and the most, each [replicates + 1, seeds]


@dataclass(frozen=True)
class Duration:
    """A number of training steps."""

    read: Bounds  # these differ only if the level was never reached
    possible: Bounds

    @classmethod
    def until(cls, level: float, steps: np.ndarray, risk: np.ndarray) -> "Duration":
        read = first_reaching(risk, level, steps)
        after_reading_before = np.append(0, steps + 1)[np.searchsorted(steps, read[0])]
        return cls(read, (after_reading_before, read[1]))

    def over(self, other: "Duration") -> Measure:
        def ratio(*both: Bounds) -> Measure:
            return bounded_ratio(*(tuple(map(over_seeds, bounds)) for bounds in both))

        return ratio(self.read, other.read).widened_to(ratio(self.possible, other.possible))


@dataclass(frozen=True)
class Fall:
    """From the last step at or above one risk to the first at or below another."""

    start: np.ndarray
    latest_start: np.ndarray
    end: Duration

    @classmethod
    def between(cls, high: float, low: float, steps: np.ndarray, risk: np.ndarray) -> "Fall":
        end = Duration.until(low, steps, risk)
        start = np.where((risk >= high) & (steps < end.read[0][..., None]), steps, 0).max(-1)
        following = np.append(steps, np.inf)[np.searchsorted(steps, start, side="right")]
        return cls(start, following - 1, end)

    @property
    def duration(self) -> Duration:
        longest = self.end.read[1] - self.start
        shortest = np.maximum(1, self.end.possible[0] - self.latest_start)
        return Duration((self.end.read[0] - self.start, longest), (shortest, longest))


def windows_of(falls: Sequence[Fall]) -> Measure:
    """The number of groups of falls that overlap in time."""

    def count(spans: list[tuple[np.ndarray, np.ndarray]]) -> Measure:
        starts, ends = np.stack(spans, axis=1)  # each [falls, replicates + 1, seeds]
        return Measure.of(over_seeds(separate_windows(starts, ends)))

    as_read = count([(fall.start, fall.end.read[1]) for fall in falls])
    return as_read.widened_to(count([(f.latest_start, f.end.possible[0]) for f in falls]))
