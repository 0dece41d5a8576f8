"""Sweeps set against a results folder: what is stored, what is left, and what that will cost."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path

from cotsweep.config.settings import EvalConfig
from cotsweep.config.source import Source
from cotsweep.engine import estimate, gaps, memory
from cotsweep.engine.records import request_for
from cotsweep.engine.runners.context import Limits, Node
from cotsweep.engine.search.standings import standings_of, with_winners
from cotsweep.errors import InputError
from cotsweep.models.trial import NO_MODEL
from cotsweep.store import Request, Store, health, lineages
from cotsweep.sweep import Sweep, load_sweeps, merge
from cotsweep.sweep.jobs import BaselineJob, Job
from cotsweep.sweep.names import task_names, trial_names
from cotsweep.tasks.base import Task
from cotsweep.training import schedule

BF16_FROM_SECONDS = 120.0


class RunPlan:
    """Making a plan writes nothing."""

    def __init__(
        self,
        sources: Sequence[str | Path],
        store: Store,
        scale: str | None,
        overrides: Sequence[str],
        nodes: Sequence[Node],
        loaded: Sequence[Sweep] = (),
        limits: Limits | None = None,
    ) -> None:
        self.sources, self.store, self.scale, self.overrides = sources, store, scale, overrides
        self.nodes, self.limits = nodes, limits or Limits()
        self.gpus = int(sum(node.gpus for node in nodes))
        self.uses_gpus = bool(self.gpus) and self.limits.gpus_per_trial != 0
        self.wanted_scale = scale or ("paper" if self.gpus else "laptop")
        loaded = loaded or load_sweeps(sources, scale, overrides, self.wanted_scale)
        self.searches = {sweep.name: standings_of(sweep, store) for sweep in loaded}
        self.standings = [standing for search in self.searches.values() for standing in search]
        self.sweeps = [with_winners(sweep, self.searches[sweep.name]) for sweep in loaded]
        self.asked = merge(job for sweep in self.sweeps for job in sweep.jobs)
        self.jobs = [job for job in self.asked if job.trial.mode != NO_MODEL]
        self.contents = store.contents()
        self.with_checkpoints = set(store.files.names_in("checkpoints"))
        self.lineages = set(store.files.names_in("lineages"))
        self.notes = [note for sweep in self.sweeps for note in sweep.notes]

    def with_search_results(self) -> "RunPlan":
        """The plan of the same sweeps, as the folder stands now. Their files are not read again."""
        return RunPlan(
            self.sources,
            self.store,
            self.scale,
            self.overrides,
            self.nodes,
            self.sweeps,
            self.limits,
        )

    @functools.cached_property
    def baselines(self) -> list[BaselineJob]:
        evals: dict[Task, dict[EvalConfig, None]] = {}
        code: dict[Source, None] = {}
        for job in self.asked:
            evals.setdefault(job.trial.task.whole, {}).update(dict.fromkeys(job.evals))
            code.update(dict.fromkeys(job.code))
        return [BaselineJob(task=task, evals=(*e,), code=(*code,)) for task, e in evals.items()]

    @functools.cached_property
    def model_names(self) -> dict[str, str]:
        names = trial_names([job.trial for job in self.jobs])
        return {job.id: name for job, name in zip(self.jobs, names, strict=True)}

    @functools.cached_property
    def names(self) -> dict[str, str]:
        tasks = zip(self.baselines, task_names([job.task for job in self.baselines]), strict=True)
        return self.model_names | {job.id: f"baselines {name}".strip() for job, name in tasks}

    @functools.cached_property
    def throughput(self) -> estimate.Throughput:
        if not self.uses_gpus:
            return estimate.throughput(self.store, "cpu")
        trials = sum(job.id not in self.contents.owners for job in self.jobs)
        trials += sum(len([*one.unsettled(), *one.undrawn()]) for one in self.standings)
        at_once = min(trials, self.limits.max_concurrent or math.inf)
        return estimate.throughput(self.store, "cuda", per_card=max(1, at_once / self.gpus))

    def trained_steps(self, job: Job | BaselineJob) -> int:
        if isinstance(job, BaselineJob):
            return 0
        if job.id in self.contents.owners:
            return job.trial.train.steps
        has_kin = self.lineages and schedule.lineage(job.trial) in self.lineages
        found = (
            lineages.starts(self.store, job) if has_kin or job.id in self.with_checkpoints else []
        )
        return max((saved.step for saved in found), default=0)

    def refuse_untrained(self) -> None:
        commands = (self.request(sweep).command(self.store.files.label) for sweep in self.sweeps)
        if self.samples_left:
            raise InputError(f"the search has not finished. Go on with: {'; '.join(commands)}")
        if untrained := [job for job in self.jobs if job.id not in self.contents.owners]:
            raise InputError(
                f"not stored: {len(untrained):,} of {len(self.jobs):,} models, such as "
                f"'{self.names[untrained[0].id]}'. Train with: {'; '.join(commands)}"
            )

    def refuse_oversized(self, here: bool = True) -> None:
        """A cluster's machines are not known well enough, so its limit is only far out."""
        unfinished = [job for job in self.asked if self.contents.missing(job)]
        unfinished += self.samples_left
        if here:
            memory.check_memory(unfinished, memory.machine_bytes(), "this machine")
        else:
            memory.check_memory(unfinished, 2e12, "a large machine")

    @functools.cached_property
    def diverged(self) -> dict[str, str]:
        """The causes of the trials that turned NaN. Trying those again would only waste time."""
        failures, unfinished = self.store.notes("failures"), {job.id for job in self.jobs}
        causes = {job: failures[job]["cause"] for job in unfinished & failures.keys()}
        return {
            job: cause
            for job, cause in causes.items()
            if cause.startswith("diverged") and job not in self.contents.owners
        }

    def _rest_of(self, job: Job | BaselineJob) -> Job | BaselineJob | None:
        """The job, with the evaluations that it lacks; None if it lacks nothing."""
        if job.id not in self.contents.owners:
            return None if job.id in self.diverged else job
        evals = gaps.incomplete_evals(self.store, job)
        if not evals and gaps.has_own_rows(self.store, job):
            return None
        faults = health.faults(self.store, [job.id])
        self.notes += map(str, faults)
        has_weights = isinstance(job, BaselineJob) or job.id in self.with_checkpoints
        if not (has_weights or faults or self.contents.missing(job)):
            self.notes.append("some stored models lack newer probes, and have no checkpoint here")
            return None
        return dataclasses.replace(job, evals=evals)

    @functools.cached_property
    def left(self) -> dict[Job | BaselineJob, float]:
        """The unfinished jobs, longest first, with their seconds on one core or card."""
        jobs: list[Job | BaselineJob] = [*self.jobs, *self.baselines]
        rests = filter(None, map(self._rest_of, jobs))
        seconds = {job: self.throughput.seconds(job, self.trained_steps(job)) for job in rests}
        return dict(sorted(seconds.items(), key=lambda pair: -pair[1]))

    @functools.cached_property
    def samples_left(self) -> dict[Job, tuple[float, float]]:
        """The searches' trials to come, with their seconds to the first rung and to the end.

        Random draws stand in for Optuna's.
        """
        left = {}
        for one in self.standings:
            asha = one.cell.search.scheduler
            for sample in [*one.unsettled(), *one.undrawn()]:
                for job in one.cell.ranked_jobs(sample.values):
                    trained = self.trained_steps(job)
                    rung = round(asha.grace_period * job.trial.train.steps) if asha else None
                    most = self.throughput.seconds(job, trained)
                    rest = self.throughput.seconds(job, max(rung, trained)) if rung else 0.0
                    left[job] = most - rest, most
        return left

    @property
    def seconds_range(self) -> tuple[list[float], list[float]]:
        """The seconds of every job that is left, at the least and at the most."""
        to_confirm = [
            self.throughput.seconds(job)
            for one in self.standings
            if one.cell.search.options.confirm and not one.winner
            for job in one.cell.reported_jobs(one.cell.example)
        ]
        certain, samples = [*self.left.values(), *to_confirm], self.samples_left.values()
        return certain + [low for low, _ in samples], certain + [high for _, high in samples]

    def precision_note(self) -> str:
        """Advice on `train.precision` for this machine's processor; empty if there is none."""
        jobs = (job for job in [*self.left, *self.samples_left] if isinstance(job, Job))
        trials = [job.trial for job in jobs if job.id not in self.contents.owners]
        if self.uses_gpus:
            return ""
        if any(t.train.precision == "bf16" and estimate.emulates_bf16(t) for t in trials):
            return "this processor only emulates bf16; --set train.precision=fp32 is faster here"
        if estimate.bf16_gain() < 2:  # too little to be worth new ids
            return ""
        # Narrow models spend their time outside the products.
        wide = (t for t in trials if t.train.precision == "fp32" and t.model.width >= 64)
        paying = (trial for trial in wide if not estimate.emulates_bf16(trial))
        if sum(estimate.modelled_training(trial, "cpu") for trial in paying) < BF16_FROM_SECONDS:
            return ""
        return "on this processor --set train.precision=bf16 is faster, and gives new ids"

    @property
    def slots(self) -> int:
        """The cards, or else the cores, that the run can keep busy."""
        trials = self.limits.max_concurrent or math.inf
        if self.uses_gpus:
            return int(min(self.gpus, trials))
        cores = sum(node.cpus for node in self.nodes)
        return max(1, int(min(cores, trials * self.limits.cpus_per_trial)))

    @property
    def scales(self) -> str:
        return ", ".join(dict.fromkeys(sweep.scale for sweep in self.sweeps))

    def at_paper_scale(self) -> list[Job]:
        """The models of the same sweeps at `paper` scale; none if the overrides do not suit it."""
        try:
            is_paper = self.scales == "paper"
            sweeps = self.sweeps if is_paper else load_sweeps(self.sources, "paper", self.overrides)
        except InputError:
            return []
        if self.standings:
            return []  # what a search costs depends on its samples
        return merge(job for s in sweeps for job in s.jobs if job.trial.mode != NO_MODEL)

    def request(self, sweep: Sweep) -> Request:
        """The sweep's record, with its search as it stands now."""
        return request_for(with_winners(sweep, self.searches[sweep.name]), self.store)
