"""Refuses a job that cannot fit in memory, before anything is allocated for it."""

import os
from collections.abc import Iterable

from cotsweep.errors import InputError
from cotsweep.models.trial import NO_MODEL
from cotsweep.sweep.jobs import Job

EVALUATED_AT_ONCE = 64


def machine_bytes() -> float:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def least_bytes(job: Job) -> dict[str, float]:
    """Lower bounds on a worker's memory, each under the fields that decide it."""
    trial, train, size = job.trial, job.trial.train, job.trial.model
    widths, period = trial.task.widths_of_chain, len(trial.shown_steps)
    examples = max(settings.examples for settings in job.evals) + 1
    needs = {
        "eval.examples": examples * (12 * EVALUATED_AT_ONCE * sum(widths)),
        "the task's widths": 8 * EVALUATED_AT_ONCE * max(widths[:-1]) ** 2,  # for least squares
    }
    if trial.mode != NO_MODEL:
        tokens, copies = period * (train.examples + 1), 4 if train.optimizer != "muon" else 3
        needs |= {
            "model.width and model.layers": 4 * copies * 12 * size.width**2 * size.layers,
            "train.batch": 4 * train.batch * (train.examples + 1) * sum(widths),
            "train.examples": 4 * tokens * size.width * (copies + 12 * size.layers),
        }
    return {fields: float(size) for fields, size in needs.items()}


def check_memory(jobs: Iterable[Job], available: float, where: str) -> None:
    for job in {(j.trial.task, j.trial.model, j.trial.train, j.evals): j for j in jobs}.values():
        fields, needed = max(least_bytes(job).items(), key=lambda pair: pair[1])
        if needed > available:
            raise InputError(
                f"a trial needs at least {needed / 1e9:,.0f} GB of memory, and {where} has "
                f"{available / 1e9:,.0f} GB; lower {fields}"
            )
