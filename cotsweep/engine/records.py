"""Ties a sweep file to its records in a results folder."""

import time
from collections.abc import Sequence
from pathlib import Path

from cotsweep.models.trial import baseline_id
from cotsweep.store import Request, Store
from cotsweep.sweep import Sweep, member_names
from cotsweep.sweep.names import trial_names


def scale_last_run(store: Store, sources: Sequence[str | Path]) -> str | None:
    names = {name for source in sources for name in member_names(source)}
    return next((r.scale for r in store.requests()[::-1] if r.sweep in names), None)


def request_for(sweep: Sweep, store: Store) -> Request:
    names = trial_names([job.trial for job in sweep.jobs])
    trials = [
        {
            "id": job.id,
            "name": name,
            "evals": [e.id for e in job.evals],
            "baselines": baseline_id(job.trial.task),
        }
        for job, name in zip(sweep.jobs, names, strict=True)
    ]
    # The paper's figures and claims are about true prompts.
    figure = None if any(e.perturbed for job in sweep.jobs for e in job.evals) else sweep.figure
    overrides = list(sweep.overrides)
    return Request(sweep.name, sweep.source, sweep.scale, overrides, figure, time.time(), trials)
