"""Sweeps set against a results folder: what is stored, what is left, and what that will cost."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

from cotsweep.cli.console import count, duration
from cotsweep.config.settings import AS_WRITTEN, EvalConfig
from cotsweep.engine import estimate
from cotsweep.engine.records import request_for
from cotsweep.engine.runners.context import Node
from cotsweep.errors import InputError
from cotsweep.models.trial import NO_MODEL
from cotsweep.store import Request, Store, lineages
from cotsweep.sweep import Sweep, load_sweeps, merge
from cotsweep.sweep.jobs import BaselineJob, Job
from cotsweep.sweep.names import task_names, trial_names
from cotsweep.tasks.base import Task
from cotsweep.training import schedule


class RunPlan:
    def __init__(
        self,
        sources: Sequence[str | Path],
        store: Store,
        scale: str | None,
        overrides: Sequence[str],
        nodes: Sequence[Node],
    ) -> None:
        self.sources, self.store, self.scale, self.overrides = sources, store, scale, overrides
        self.nodes = nodes
        self.gpus = int(sum(node.gpus for node in nodes))
        self.wanted_scale = scale or ("paper" if self.gpus else "laptop")
        self.sweeps = load_sweeps(sources, scale, overrides, self.wanted_scale)
        self.asked = merge(job for sweep in self.sweeps for job in sweep.jobs)
        self.jobs = [job for job in self.asked if job.trial.mode != NO_MODEL]
        self.contents = store.contents()
        self.with_checkpoints = set(store.files.names_in("checkpoints"))
        self.lineages = set(store.files.names_in("lineages"))

    @functools.cached_property
    def baselines(self) -> list[BaselineJob]:
        evals: dict[Task, dict[EvalConfig, None]] = {}
        for job in self.asked:
            evals.setdefault(job.trial.task.whole, {}).update(dict.fromkeys(job.evals))
        return [BaselineJob(task=task, evals=tuple(asked)) for task, asked in evals.items()]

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
        return estimate.throughput(self.store, "cuda" if self.gpus else "cpu")

    def trained_steps(self, job: Job | BaselineJob) -> int:
        if isinstance(job, BaselineJob):
            return 0
        if job.id in self.contents.owners:
            return job.trial.train.steps
        found = []
        if job.id in self.with_checkpoints:
            found += self.store.checkpoints(job.id).newest_first()
        if self.lineages and schedule.lineage(job.trial) in self.lineages:
            found += lineages.ancestors(self.store, job.trial)
        return max((saved.step for saved in found), default=0)

    def refuse_untrained(self) -> None:
        if untrained := [job for job in self.jobs if job.id not in self.contents.owners]:
            commands = (
                self.request(sweep).command(self.store.files.label) for sweep in self.sweeps
            )
            raise InputError(
                f"not stored: {count(len(untrained), 'model')}, such as "
                f"'{self.names[untrained[0].id]}'. Train with: {'; '.join(commands)}"
            )

    def _left_of(self, jobs: Sequence[Job | BaselineJob]) -> dict[Job | BaselineJob, float]:
        seconds = {}
        for job in jobs:
            if missing := self.contents.missing(job):
                rest = job if missing == job.evals else dataclasses.replace(job, evals=missing)
                seconds[rest] = self.throughput.seconds(rest, self.trained_steps(job))
        return seconds

    @functools.cached_property
    def left(self) -> dict[Job | BaselineJob, float]:
        """The unfinished jobs, longest first, with their seconds on one core or card."""
        seconds = self._left_of([*self.jobs, *self.baselines])
        return dict(sorted(seconds.items(), key=lambda pair: -pair[1]))

    @property
    def slots(self) -> int:
        return self.gpus or max(1, int(sum(node.cpus for node in self.nodes)))

    def cost_text(self, seconds: Sequence[float]) -> str:
        unit = "GPU" if self.gpus else "core"
        wall = duration(estimate.wall_seconds(seconds, self.slots))
        return (
            f"about {wall} on {count(self.slots, unit)} ({sum(seconds) / 3600:,.1f} {unit}-hours)"
        )

    @property
    def scales(self) -> str:
        return ", ".join(dict.fromkeys(sweep.scale for sweep in self.sweeps))

    def headline(self) -> str:
        """Which scale runs, why, and what the paper's would cost."""
        if self.scales == AS_WRITTEN:
            return f"Scale: as written, since the sweep defines no scale '{self.wanted_scale}'."
        reach = "a GPU is in reach" if self.gpus else "no GPU is in reach"
        line = f"Scale: {self.scales}, {'as asked' if self.scale else f'because {reach}'}."
        try:
            paper = (
                self.sweeps
                if self.scales == "paper"
                else load_sweeps(self.sources, "paper", self.overrides)
            )
        except InputError:
            return line  # the overrides suit only the scale that runs
        jobs = merge(job for s in paper for job in s.jobs if job.trial.mode != NO_MODEL)
        if not jobs:
            return line
        on_gpu = estimate.throughput(self.store, "cuda")
        hours = sum(map(on_gpu.seconds, jobs)) / 3600
        here = duration(estimate.wall_seconds(map(self.throughput.seconds, jobs), self.slots))
        cost = f"about {here} here, or {hours:,.0f} GPU-hours ({on_gpu.basis})"
        return f"{line} All of paper scale would take {cost}."

    def request(self, sweep: Sweep) -> Request:
        return request_for(sweep, self.store)
