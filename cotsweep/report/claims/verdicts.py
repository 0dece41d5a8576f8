"""A measured quantity against a threshold, and what several of them say about a claim."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

HOLDS, FAILS, INCONCLUSIVE, NOT_RUN = "holds", "fails", "inconclusive", "not run"
UNTESTABLE, UNDERTRAINED = "untestable", "undertrained"
REPLICATES = 2000
COMPARISONS = {"≤": np.less_equal, "<": np.less, "≥": np.greater_equal, ">": np.greater}


@dataclass(frozen=True)
class Measure:
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, samples: np.ndarray, at_most: np.ndarray | None = None) -> "Measure":
        """samples[0] is the estimate, and the rest are its bootstrap replicates.

        Where a quantity is only known to lie in a range, `at_most` holds the upper ends.
        """
        upper = samples if at_most is None else at_most
        low = min(samples[0], np.quantile(samples[1:], 0.025, method="lower"))
        high = max(upper[0], np.quantile(upper[1:], 0.975, method="higher"))
        return cls(float(samples[0]) if samples[0] == upper[0] else np.nan, float(low), float(high))

    @classmethod
    def of_distance(cls, samples: np.ndarray) -> "Measure":
        """As `of`, but noise inflates a distance, so the interval is mirrored downwards too."""
        plain = cls.of(samples)
        return cls(plain.value, max(0.0, min(plain.low, 2 * plain.value - plain.high)), plain.high)

    def widened_to(self, other: "Measure") -> "Measure":
        """The same estimate, with an interval that covers the other's too."""
        return Measure(self.value, min(self.low, other.low), max(self.high, other.high))


@dataclass(frozen=True)
class Check:
    what: str
    measure: Measure
    comparison: str
    threshold: float
    no_effect: float | None = None  # the value if the claimed effect were absent
    of_limits: bool = False  # it is about where a model falls short, so Bayes need not pass
    bayes: Measure | None = None  # the same quantity for the Bayes estimator, where that is known
    halved: Measure | None = None  # and for the same models, trained half as long

    def __post_init__(self) -> None:
        """A user's check may give the measure as its replicates, and write <= and >=."""
        comparison = {"<=": "≤", ">=": "≥"}.get(self.comparison, self.comparison)
        if comparison not in COMPARISONS:
            raise ValueError(f"a check compares with <, <=, > or >=, not with {comparison!r}")
        object.__setattr__(self, "comparison", comparison)
        if not isinstance(self.measure, Measure):
            samples = np.asarray(self.measure, float)
            if samples.shape != (REPLICATES + 1,) or np.isnan(samples).any():
                raise ValueError(
                    f"'{self.what}' needs a number for each row of a curve, as in curve[:, n] or "
                    f"curve.mean(1), and no nan; it has the shape {list(samples.shape)}"
                )
            object.__setattr__(self, "measure", Measure.of(samples))

    @property
    def verdict(self) -> str:
        ends = COMPARISONS[self.comparison]([self.measure.low, self.measure.high], self.threshold)
        return HOLDS if ends.all() else INCONCLUSIVE if ends.any() else FAILS

    @property
    def is_untestable(self) -> bool:
        if self.of_limits or self.bayes is None:
            return False
        return replace(self, measure=self.bayes).verdict == FAILS

    @property
    def is_moving(self) -> bool:
        """Whether one more doubling could cross the threshold, going by the last doubling."""
        if self.halved is None:
            return False
        now, before = self.measure.value, self.halved.value
        if np.isnan([now, before]).any():
            return True  # a level that is never reached shows nothing of how near it is
        passes = COMPARISONS[self.comparison]([now, 2 * now - before], self.threshold)
        return bool(passes[0] != passes[1])

    @property
    def effect(self) -> str:
        """For a failing check of an effect: whether that is only smaller, absent or reversed."""
        if self.no_effect is None or self.verdict != FAILS:
            return ""
        ends = np.array([self.measure.low, self.measure.high]) - self.no_effect
        as_claimed = ends * (1 if self.comparison in "≥>" else -1)
        return "smaller" if all(as_claimed > 0) else "reversed" if all(as_claimed < 0) else "absent"

    @property
    def margin(self) -> float:
        """How far the estimate is on the right side, as a share of the threshold."""
        value = self.measure.low if np.isnan(self.measure.value) else self.measure.value
        return (
            (value - self.threshold)
            / (abs(self.threshold) or 1)
            * (1 if self.comparison in "≥>" else -1)
        )


def combined(checks: Sequence[Check]) -> str:
    """A claim holds if all of its checks hold, and fails if any one fails."""
    verdicts = {check.verdict for check in checks}
    return FAILS if FAILS in verdicts else HOLDS if verdicts == {HOLDS} else INCONCLUSIVE


def deciding(checks: Sequence[Check]) -> Check:
    """The check to show for a claim: the least favourable of those that have its verdict."""
    return min((c for c in checks if c.verdict == combined(checks)), key=lambda c: c.margin)
