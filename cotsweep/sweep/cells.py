"""The cells of a grid, each of which gets a search of its own."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cotsweep.config.section import digest
from cotsweep.errors import ConfigError, InputError
from cotsweep.evaluation.base import probes_for
from cotsweep.models.trial import NO_MODEL
from cotsweep.sweep.grids import Point
from cotsweep.sweep.jobs import Job, registry_for
from cotsweep.sweep.names import SHAPE, trial_names
from cotsweep.sweep.parse import SweepFile
from cotsweep.sweep.resolve import build_job, merge
from cotsweep.sweep.space import SearchConfig

ATTEMPTS = 200  # draws for one sample, after which the space counts as used up

Values = Mapping[str, Any]  # of the searched fields


@dataclass(frozen=True, eq=False)
class Cell:
    """The points of a grid that differ only in their seeds and evaluations."""

    file: SweepFile
    search: SearchConfig
    points: Sequence[Point]
    name: str = ""

    def jobs(self, values: Values, seeds: Sequence[int] = ()) -> list[Job]:
        """A sample's trials with their reported evaluations, on these seeds or the sweep's."""
        chosen = {key: tuple(v) if isinstance(v, list) else v for key, v in values.items()}
        chosen = dict(zip(SHAPE, chosen.pop("model.size", ()), strict=False)) | chosen
        points = [p | {"seed": seed} for seed in seeds for p in self.points] or self.points
        keys = self.file.keys
        return merge(build_job(point | chosen, keys.kinds, keys.measuring_code) for point in points)

    def ranked_jobs(self, values: Values) -> list[Job]:
        """A sample's trials, measured on validation prompts alone."""
        jobs = []
        for job in self.jobs(values):
            settings = dataclasses.replace(job.evals[0], split="validation")
            history = dataclasses.replace(
                job.history,
                examples=settings.examples,
                filtered=False,
                probe=self.search.metric.probe,
                code=settings.code,
                split="validation",
            )
            jobs.append(dataclasses.replace(job, evals=(settings,), history=history))
        return jobs

    def reported_jobs(self, winner: Values) -> list[Job]:
        """The winner on `confirm` seeds that the search never used, or else on the search's own."""
        used = {point.get("seed", 0) for point in self.points}
        fresh = (seed for seed in itertools.count() if seed not in used)
        return self.jobs(winner, list(itertools.islice(fresh, self.search.options.confirm)))

    def first_trial(self, values: Values) -> str | None:
        """What tells one sample from another; None for values that do not go together."""
        try:
            return self.jobs(values)[0].id
        except ConfigError:
            return None

    def random_draws(self, index: int) -> Iterator[Values]:
        return (self.search.random_values(index, attempt) for attempt in range(ATTEMPTS))

    @functools.cached_property
    def example(self) -> Values:
        """The first random values that go together."""
        draws = list(self.random_draws(0))
        found = next((values for values in draws if self.first_trial(values)), draws[0])
        try:
            self.jobs(found)
        except ConfigError as error:
            raise InputError(f"{self.file.path}: no sample of the search works: {error}") from None
        return found

    @functools.cached_property
    def id(self) -> str:
        """Changes with whatever could change a sample or a decision, but not with their number."""
        search, jobs = self.search, self.ranked_jobs(self.example)
        return digest(
            {
                "trials": sorted(job.id for job in jobs),
                "space": {key: dataclasses.astuple(domain) for key, domain in search.space.items()},
                "sampling": [search.options.search_alg, search.options.seed],
                "ranking": [jobs[0].evals[0].id, dict(search.metric.identity)],
                "scheduler": search.scheduler
                and [dict(search.scheduler.identity), jobs[0].history.evaluation.id],
            }
        )

    def check(self) -> None:
        job, metric = self.ranked_jobs(self.example)[0], self.search.metric
        settings, trial = job.evals[0], job.trial
        probes = probes_for(trial, settings, registry_for(job, settings))
        layers = [trial.task.layers[step - 1] for step in trial.shown_steps[1:]]
        if trial.mode == NO_MODEL:
            problem = "mode none trains nothing to search over"
        elif metric.probe not in probes:
            problem = f"search.metric.probe cannot be '{metric.probe}': {trial.mode} has "
            problem += ", ".join(probes)
        elif metric.layer not in (0, *(layers[-1:] if metric.probe == "composed" else layers)):
            problem = f"search.metric.layer is {metric.layer}, but {metric.probe} has no such layer"
        elif max(metric.first, metric.last) > settings.examples:
            problem = f"search.metric goes beyond the largest n, which is {settings.examples}"
        else:
            return
        raise InputError(f"{self.file.path}: {problem}")


def cells_of(file: SweepFile, search: SearchConfig, points: Sequence[Point]) -> list[Cell]:
    groups: dict[str, list[Point]] = {}
    for point in points:
        alone = Cell(file, search, [point | {"seed": 0}])
        groups.setdefault(alone.jobs(alone.example)[0].id, []).append(point)
    cells = [Cell(file, search, members) for members in groups.values()]
    names = trial_names([cell.jobs(cell.example, [0])[0].trial for cell in cells])
    for cell in cells:
        cell.check()
    return [dataclasses.replace(cell, name=name) for cell, name in zip(cells, names, strict=True)]
