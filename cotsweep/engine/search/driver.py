"""Draws samples and judges them, and tells a runner which jobs to start next.

A trial trains to a rung, checkpoints and ends. Only then is it judged, from the stored rows, and
queued again if it may go on. So no runner knows of searches, and a kill loses no decision.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cotsweep.engine.progress import Progress
from cotsweep.engine.search.scores import Measured, measure
from cotsweep.engine.search.standings import Standing
from cotsweep.store import Store, health
from cotsweep.store.samples import Sample, SampleState, write_sample
from cotsweep.sweep.cells import Values
from cotsweep.sweep.jobs import Job

OPTUNA_ATTEMPTS = 5  # it may keep proposing a trial that exists; random draws follow


class Entry(NamedTuple):
    standing: Standing
    sample: Sample


class SearchDriver:
    def __init__(
        self, standings: Sequence[Standing], store: Store, on_settled: Callable[[Entry], None]
    ) -> None:
        self.store, self.on_settled = store, on_settled
        self.drawing = list(standings)  # the cells that may need more samples
        self.open = [Entry(one, sample) for one in standings for sample in one.unsettled()]
        for _, sample in self.open:
            sample.state = "waiting"
        self.running: dict[str, Job] = {}
        self.ended: set[Job] = set()
        notes = store.notes("failures").items()
        self.causes = {job: n["cause"] for job, n in notes if n["cause"].startswith("diverged")}
        self.failed: dict[str, tuple[str, str]] = {}  # each trial's name and cause

    def report(self, progress: Progress) -> None:
        if progress.state in ("done", "paused", "failed") and progress.job in self.running:
            self.ended.add(self.running.pop(progress.job))
            if progress.state == "failed":
                self.causes[progress.job] = progress.cause

    def next_jobs(self, slots: int) -> Iterator[tuple[Job, str]]:
        """Fills the free slots: with samples that are under way, and then with new ones."""
        for entry in itertools.chain(list(self.open), self._new_entries(slots)):
            if self.running.keys().isdisjoint(entry.sample.trials):
                for job in self._advance(entry):
                    self.running[job.id] = job
                    seed = f" seed={job.trial.seed}" if len(entry.sample.trials) > 1 else ""
                    yield job, entry.standing.name(entry.sample) + seed

    def _new_entries(self, slots: int) -> Iterator[Entry]:
        while self.drawing and len(self.running) < slots:
            standing = min(self.drawing, key=lambda one: len(one.samples))
            index = next(i for i in itertools.count() if i not in standing.samples)
            draws = self._draws(standing, index) if index < standing.wanted else ()
            if sample := standing.new_sample(index, draws, standing.taken()):
                standing.samples[index] = sample
                write_sample(self.store, standing.cell.id, sample)
                self.open.append(Entry(standing, sample))
                yield self.open[-1]
            else:
                self.drawing.remove(standing)

    @staticmethod
    def _draws(standing: Standing, index: int) -> Iterator[Values]:
        search = standing.cell.search
        if search.options.search_alg == "optuna":
            from cotsweep.engine.runners.tune_algorithms import optuna_values

            for attempt in range(OPTUNA_ATTEMPTS):
                yield optuna_values(search, standing.samples.values(), index, attempt)
        yield from standing.cell.random_draws(index)

    def _advance(self, entry: Entry) -> list[Job]:
        """Takes every decision that the stored rows allow, and returns the jobs for the next."""
        cell, sample = entry.standing.cell, entry.sample
        jobs, asha = cell.ranked_jobs(sample.values), cell.search.scheduler
        found, steps = measure(self.store, jobs, cell.search.metric), jobs[0].trial.train.steps
        if causes := {job.id: self.causes[job.id] for job in jobs if job.id in self.causes}:
            if any(cause.startswith("diverged") for cause in causes.values()):
                return self._settle(entry, "diverged", None, found)
            self.failed |= {job: (entry.standing.name(sample), causes[job]) for job in causes}
            return self._settle(entry, "failed", None, found)
        for share in (asha.rungs if asha else [])[len(sample.rungs) :]:
            step = max(1, round(share * steps))
            paused = [dataclasses.replace(job, pause_at=step) for job in jobs]
            score, may_stop = found.curve.get(step), step < steps and not found.finished
            # A trial that another sweep has trained past the rung comes back without a score.
            if score is None and may_stop and not self.ended.issuperset(paused):
                return paused
            stops = score is not None and may_stop and self._stops(entry, score)
            sample.rungs.append(score)
            if stops:
                return self._settle(entry, "pruned", score, found)
            write_sample(self.store, cell.id, sample)
        if found.final is not None:
            diverged = health.diverged(self.store, sample.trials)
            return self._settle(entry, "diverged" if diverged else "done", found.final, found)
        if self.ended.issuperset(jobs):
            self.failed[jobs[0].id] = entry.standing.name(sample), "it has no rows for the metric"
            return self._settle(entry, "failed", None, found)
        return jobs

    @staticmethod
    def _stops(entry: Entry, score: float) -> bool:
        from cotsweep.engine.runners.tune_algorithms import asha_stops

        rung, asha = len(entry.sample.rungs), entry.standing.cell.search.scheduler
        assert asha
        reached = (s.rungs[rung] for s in entry.standing.samples.values() if len(s.rungs) > rung)
        return asha_stops(asha, [other for other in reached if other is not None], score)

    def _settle(
        self, entry: Entry, state: SampleState, score: float | None, found: Measured
    ) -> list[Job]:
        cell, sample = entry.standing.cell, entry.sample
        sample.state, sample.score, sample.seconds = state, score, found.seconds
        sample.curve = list(found.curve.items())
        last = cell.jobs(sample.values)[0].trial.train.steps
        sample.steps = last if found.finished else max(found.curve, default=0)
        write_sample(self.store, cell.id, sample)
        self.open = [other for other in self.open if other.sample is not sample]
        self.on_settled(entry)
        return []
