"""Finds a stored checkpoint that lies on the way to a longer training of the same model."""

from collections.abc import Iterator

from cotsweep.config.settings import TrainConfig
from cotsweep.errors import ConfigError
from cotsweep.models.trial import Trial
from cotsweep.store.checkpoints import Saved
from cotsweep.store.folder import Store
from cotsweep.sweep.jobs import Job
from cotsweep.training import schedule


def steps_to_keep(job: Job) -> set[int]:
    """The steps before the last that were asked for, and the one that a longer run goes on from."""
    train = job.trial.train
    branch = schedule.branching_step(train) or 0
    return job.kept_steps | ({branch} if 1 < branch < train.steps else set())


def enrol(store: Store, job: Job) -> None:
    trial = job.trial
    if not trial.train.decay or steps_to_keep(job):  # or else no checkpoint that stays would serve
        name = f"lineages/{schedule.lineage(trial)}/{trial.id}.json"
        store.write_json(name, dict(trial.train.config))


def _schedules(store: Store, trial: Trial) -> Iterator[tuple[str, TrainConfig]]:
    for other, train in store.notes(f"lineages/{schedule.lineage(trial)}").items():
        try:
            yield other, TrainConfig.stored(train)
        except ConfigError:
            continue  # a later version's field may have changed the weights


def ancestors(store: Store, trial: Trial) -> list[Saved]:
    """Other trials' checkpoints that this one would pass through."""
    return [
        saved
        for other, train in _schedules(store, trial)
        if other != trial.id
        for saved in store.checkpoints(other).newest_first()
        if saved.step < trial.train.steps and schedule.same_until(train, trial.train, saved.step)
    ]


def starts(store: Store, job: Job) -> list[Saved]:
    """The checkpoints that a job may go on from, furthest first, and its own before others'.

    None lies past a step that the job must keep and that no checkpoint holds.
    """
    theirs = ancestors(store, job.trial)
    found = store.checkpoints(job.id).newest_first()
    found += [saved for saved in theirs if job.pause_at is None or saved.step < job.pause_at]
    limit = min(job.kept_steps - {saved.step for saved in found}, default=job.trial.train.steps)
    return sorted((saved for saved in found if saved.step <= limit), key=lambda saved: -saved.step)
