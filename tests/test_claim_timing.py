"""Times that are read from a history, against straight falls whose crossings are known exactly."""

import numpy as np
import pytest

from cotsweep.report.claims.timing import Duration, Fall, windows_of
from cotsweep.report.claims.verdicts import REPLICATES, Check


def history(start, end, every):
    """A risk that passes 0.6 at step `start` and 0.1 at step `end`, in a straight line."""
    steps = np.arange(0, 1001, every)
    risk = 0.6 - 0.5 * (steps - start) / (end - start)
    return steps, np.broadcast_to(risk, (REPLICATES + 1, 1, len(steps)))


def fall(start, end, every):
    return Fall.between(0.6, 0.1, *history(start, end, every))


def time_to(end, every):
    return Duration.until(0.1, *history(0, end, every))


@pytest.mark.parametrize("every", [1, 8, 50, 250])
@pytest.mark.parametrize("seed", range(5))
def test_intervals_cover_the_true_values_however_seldom_the_history_is_read(every, seed):
    rng = np.random.default_rng(seed)
    starts = rng.integers(1, 600, 3)
    ends, solved = starts + rng.integers(1, 300, 3), rng.integers(1, 1000)
    # Half a step aside, so that no reading is on a level.
    falls = [fall(start + 0.4, end - 0.4, every) for start, end in zip(starts, ends, strict=True)]
    covered = {step for span in zip(starts, ends, strict=True) for step in range(*span)}
    measures = [
        (time_to(ends[0] - 0.4, every).over(time_to(solved - 0.4, every)), ends[0] / solved),
        (falls[0].duration.over(time_to(solved - 0.4, every)), (ends[0] - starts[0]) / solved),
        (windows_of(falls), sum(step - 1 not in covered for step in covered)),
    ]
    for measure, true in measures:
        assert measure.low <= true <= measure.high
        assert every > 1 or measure.low == measure.value == measure.high == true


def verdicts(every):
    """Of the checks of claims 12 and 13, on falls that are sudden, separate and in order."""
    first, second = fall(510.5, 520.5, every), fall(600.5, 610.5, every)
    checks = [
        Check("order", first.end.over(second.end), "<", 1),
        Check("sudden", first.duration.over(second.end), "≤", 0.25),
        Check("separate", windows_of([first, second]), "≥", 2),
    ]
    return {check.verdict for check in checks}


def test_a_history_that_is_too_coarse_to_see_a_true_claim_does_not_refute_it():
    assert verdicts(every=10) == {"holds"}
    assert verdicts(every=250) == {"inconclusive"}


def test_a_level_that_is_never_reached_lies_beyond_the_last_reading():
    measure = time_to(2000, every=100).over(time_to(499.5, every=100))
    assert np.isnan(measure.value)
    assert (measure.low, measure.high) == (1001 / 500, np.inf)
