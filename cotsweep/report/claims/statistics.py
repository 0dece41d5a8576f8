"""What the claims measure, from curves [replicates + 1, n]."""

import functools

import numpy as np

from cotsweep.evaluation.curves import after_first
from cotsweep.report.claims.verdicts import Check, Measure
from cotsweep.report.selection import Mismatch

SOLVED = 0.05


@functools.cache
def _smoother(most: int) -> np.ndarray:
    n, weights = np.arange(most + 1), np.zeros((most + 1, most + 1))
    for at in n:
        near = np.abs(n - at) <= min(most // 16, at // 4)  # narrower where the curve is steep
        weights[at, near] = np.linalg.pinv(np.vander(n[near] - at, 2, increasing=True))[0]
    return weights


def smoothed(curve: np.ndarray) -> np.ndarray:
    """A local straight-line fit over about an eighth of the n.

    Each n has queries of its own, so the lowest of 100 raw points lies below the true curve.
    """
    return curve @ _smoother(curve.shape[1] - 1).T


def mean_risk(curve: np.ndarray) -> np.ndarray:
    return after_first(curve).mean(1)


def _differences(a: np.ndarray, b: np.ndarray, first: int) -> np.ndarray:
    if a.shape != b.shape or first >= a.shape[1]:
        raise Mismatch(f"its curves must be equally long, and reach n = {first}")
    return np.abs(a - b)[:, first:]


def gap(a: np.ndarray, b: np.ndarray, first: int = 1) -> Measure:
    return Measure.of_distance(_differences(a, b, first).mean(1))


def largest_difference(a: np.ndarray, b: np.ndarray, first: int) -> Measure:
    return Measure.of_distance(_differences(a, b, first).max(1))


def mean_ratio(a: np.ndarray, b: np.ndarray) -> Measure:
    return Measure.of(mean_risk(a) / mean_risk(b))


def solved(name: str, curve: np.ndarray, expected: bool) -> Check:
    lowest, comparison = Measure.of(smoothed(curve).min(1)), "≤" if expected else ">"
    return Check(f"{name}: lowest risk", lowest, comparison, SOLVED, of_limits=not expected)


def examples_needed(curve: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bounds on n*."""
    return first_reaching(smoothed(curve), SOLVED, np.arange(curve.shape[1]))


def first_reaching(
    curve: np.ndarray, level: float, at: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Lower and upper bounds on the first `at` with risk <= level. They differ if it has none."""
    reached = curve <= level
    first, ever = at[reached.argmax(-1)], reached.any(-1)
    return np.where(ever, first, at[-1] + 1.0), np.where(ever, first, np.inf)


def bounded_ratio(a: tuple[np.ndarray, ...], b: tuple[np.ndarray, ...]) -> Measure:
    return Measure.of(a[0] / np.maximum(b[1], 1e-9), a[1] / np.maximum(b[0], 1e-9))


def separate_windows(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The number of groups of overlapping intervals, which lie along the first axis."""
    order = starts.argsort(0)
    starts, ends = np.take_along_axis(starts, order, 0), np.take_along_axis(ends, order, 0)
    return 1 + (starts[1:] >= np.maximum.accumulate(ends)[:-1]).sum(0)
