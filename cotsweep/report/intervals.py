"""95% Student-t intervals, without scipy."""

import functools
import math

import numpy as np


def _mass_within(t: float, freedom: int) -> float:
    """P(|T| <= t), as the finite series in cos(angle) that whole degrees of freedom allow."""
    angle, odd = math.atan(t / math.sqrt(freedom)), freedom % 2
    total, term = 0.0, math.cos(angle) if odd else 1.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return (angle + series) * 2 / math.pi if odd else series


@functools.cache
def t_quantile(freedom: int) -> float:
    """The 97.5% quantile of Student's t, by bisection."""
    low, high = 1.9, 13.0  # it falls from 12.71 towards 1.96
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _mass_within(middle, freedom) < 0.95 else (low, middle)
    return low


def half_width(samples: np.ndarray) -> np.ndarray:
    """Half the 95% interval of the mean over the first axis, which needs two samples or more."""
    count = len(samples)
    return t_quantile(count - 1) * samples.std(axis=0, ddof=1) / math.sqrt(count)
