"""Where a sweep's search stands in a results folder. It writes nothing, and needs no Ray."""

import dataclasses
import importlib.util
from collections.abc import Iterable, Iterator
from typing import Any

from cotsweep.errors import InputError
from cotsweep.store import Store
from cotsweep.store.samples import Sample, read_samples
from cotsweep.sweep import Sweep, notes
from cotsweep.sweep.cells import Cell, Values
from cotsweep.sweep.names import value_text


class Standing:
    """One cell's samples, up to the number that the sweep asks for."""

    def __init__(self, cell: Cell, store: Store) -> None:
        self.cell, self.wanted = cell, cell.search.options.num_samples
        self.samples = {i: s for i, s in read_samples(store, cell.id).items() if i < self.wanted}

    def taken(self) -> set[str]:
        """Each sample's first trial, by which a repeated draw is known."""
        return {sample.trials[0] for sample in self.samples.values()}

    def new_sample(self, index: int, draws: Iterable[Values], taken: set[str]) -> Sample | None:
        """From the first of the draws that is valid, and is no trial in `taken`."""
        for values in draws:
            if (trial := self.cell.first_trial(values)) and trial not in taken:
                return Sample(index, dict(values), [job.id for job in self.cell.jobs(values)])
        return None

    def undrawn(self) -> Iterator[Sample]:
        """The samples to come, as a random search draws them. A small space runs out early."""
        taken = self.taken()
        for index in (index for index in range(self.wanted) if index not in self.samples):
            if not (sample := self.new_sample(index, self.cell.random_draws(index), taken)):
                return
            taken.add(sample.trials[0])
            yield sample

    def unsettled(self) -> list[Sample]:
        """The stored samples that a run would work on. It tries a failed one again."""
        return [sample for sample in self.samples.values() if sample.state in ("waiting", "failed")]

    @property
    def leader(self) -> Sample | None:
        done = (sample for sample in self.samples.values() if sample.state == "done")
        return min(done, key=lambda sample: (sample.score, sample.index), default=None)

    @property
    def winner(self) -> Sample | None:
        waiting = any(sample.state == "waiting" for sample in self.samples.values())
        return None if waiting or next(self.undrawn(), None) else self.leader

    def name(self, sample: Sample) -> str:
        return f"{self.cell.name} #{sample.index} {values_text(sample.values)}"

    def rows(self) -> list[dict[str, Any]]:
        """The samples, for the sweep's record. Optuna's are unknown until it draws them."""
        is_random, winner = self.cell.search.options.search_alg == "random", self.winner
        samples = [*self.samples.values(), *(self.undrawn() if is_random else ())]
        return [
            vars(sample)
            | {"cell": self.cell.name, "trial": sample.trials[0], "winner": sample is winner}
            for sample in sorted(samples, key=lambda sample: sample.index)
        ]


def values_text(values: Values) -> str:
    return " ".join(f"{key.partition('.')[2]}={value_text(value)}" for key, value in values.items())


def with_winners(sweep: Sweep, standings: list[Standing]) -> Sweep:
    """The sweep whose jobs are its cells' winners so far, and whose record lists every sample."""
    if not standings:
        return sweep
    won = [(one.cell, winner) for one in standings if (winner := one.winner)]
    cells = {job: cell.name for cell, winner in won for job in cell.reported_jobs(winner.values)}
    starts, search = notes.start_labels(list(cells)), standings[0].cell.search
    samples = [row for one in standings for row in one.rows()]
    record = {
        "keys": list(search.space),
        "log": [key for key, domain in search.space.items() if "log" in domain.distribution],
        "metric": search.metric.name,
        "confirm": search.options.confirm,
        "cells": {one.cell.id: one.cell.name for one in standings},
        "trials": [trial for sample in samples for trial in sample["trials"]],
        "samples": samples,
    }
    labels = {job.id: {"cell": name, **starts.get(job.id, {})} for job, name in cells.items()}
    return dataclasses.replace(sweep, jobs=list(cells), labels=labels, search_record=record)


def standings_of(sweep: Sweep, store: Store) -> list[Standing]:
    return [Standing(cell, store) for cell in sweep.cells]


def require_libraries(cell: Cell) -> None:
    uses_optuna = cell.search.options.search_alg == "optuna"
    if (uses_optuna or cell.search.scheduler) and not importlib.util.find_spec("ray"):
        raise InputError(
            "optuna and asha are Ray Tune's, so they need Ray installed, though not started. "
            "Without it, use --set search.search_alg=random --set search.scheduler=none"
        )
    if uses_optuna and not importlib.util.find_spec("optuna"):
        raise InputError("search_alg: optuna needs Optuna: pip install optuna")
