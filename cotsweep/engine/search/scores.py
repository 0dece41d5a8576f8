"""A sample's score, read from its trials' stored rows on the validation prompts."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
from pyarrow import compute

from cotsweep.engine import gaps
from cotsweep.store import Store
from cotsweep.sweep.jobs import Job
from cotsweep.sweep.space import Metric


class Measured(NamedTuple):
    """Means over a sample's seeds."""

    curve: dict[int, float]  # the score at each step of the history
    final: float | None
    finished: bool  # whether training has ended
    seconds: float


def _by_step(rows: pa.Table, evaluation: str, metric: Metric) -> dict[int, float]:
    field = compute.field
    wanted = (field("eval") == evaluation) & (field("probe") == metric.probe)
    wanted &= field("n") >= metric.first
    if metric.last >= 0:
        wanted &= field("n") <= metric.last
    if metric.layer:
        wanted &= field("layer") == metric.layer
    means = rows.filter(wanted).group_by("step", use_threads=False).aggregate([("risk", "mean")])
    return {row["step"]: row["risk_mean"] for row in means.to_pylist()}


def measure(store: Store, jobs: Sequence[Job], metric: Metric) -> Measured:
    curves, finished, seconds = [], True, 0.0
    finals: list[float] = []
    for job in jobs:
        trial = gaps.readable(store, "trials", job.id)
        history = gaps.readable(store, "history" if trial else "unfinished", job.id)
        curves.append(_by_step(history, job.history.evaluation.id, metric))
        finished = finished and bool(trial)
        seconds += max((trial or history)["seconds"].to_pylist(), default=0.0)
        if trial:
            risks = gaps.readable(store, "risks", f"{job.id}-{job.evals[0].id}")
            finals += _by_step(risks, job.evals[0].id, metric).values()
    steps = sorted(set(curves[0]).intersection(*curves))
    curve = {step: statistics.fmean(one[step] for one in curves) for step in steps}
    final = statistics.fmean(finals) if len(finals) == len(jobs) else None
    return Measured(curve, final, finished, seconds)
