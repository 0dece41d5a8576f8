"""Finds a stored checkpoint that lies on the way to a longer training of the same model."""

from collections.abc import Iterator

from cotsweep.config.settings import TrainConfig
from cotsweep.errors import ConfigError
from cotsweep.models.trial import Trial
from cotsweep.store.checkpoints import Saved
from cotsweep.store.folder import Store
from cotsweep.training import schedule


def enrol(store: Store, trial: Trial) -> None:
    if not trial.train.decay:  # or else only its earlier checkpoints would serve, and those go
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
