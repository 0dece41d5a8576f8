"""Sweeps set against a results folder: what is stored, what is left, and what that will cost."""

import dataclasses
import functools
import time
from collections.abc import Sequence
from pathlib import Path

from cotsweep import estimate
from cotsweep.commands.console import count, duration
from cotsweep.errors import InputError
from cotsweep.runners.orders import Node
from cotsweep.spec import AS_WRITTEN, BaselineJob, Eval, Job, Task, baseline_id
from cotsweep.spec.names import task_names, trial_names
from cotsweep.store import Request, Store
from cotsweep.sweep import Sweep, load_sweeps, merge


class Work:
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
        self.sweeps = load_sweeps(sources, scale, overrides, "paper" if self.gpus else "laptop")
        self.jobs = merge(job for sweep in self.sweeps for job in sweep.jobs)
        self.contents = store.contents()
        self.with_checkpoints = set(store.files.names_in("checkpoints"))

    @functools.cached_property
    def baselines(self) -> list[BaselineJob]:
        evals: dict[Task, dict[Eval, None]] = {}
        for job in self.jobs:
            evals.setdefault(job.trial.task.whole, {}).update(dict.fromkeys(job.evals))
        return [BaselineJob(task=task, evals=tuple(asked)) for task, asked in evals.items()]

    @functools.cached_property
    def names(self) -> dict[str, str]:
        names = trial_names([job.trial for job in self.jobs])
        tasks = [f"baselines {n}".strip() for n in task_names([job.task for job in self.baselines])]
        jobs: list[Job | BaselineJob] = [*self.jobs, *self.baselines]
        return {job.id: name for job, name in zip(jobs, names + tasks, strict=True)}

    @functools.cached_property
    def throughput(self) -> estimate.Throughput:
        return estimate.throughput(self.store, "cuda" if self.gpus else "cpu")

    def trained_steps(self, job: Job | BaselineJob) -> int:
        if isinstance(job, BaselineJob) or job.id not in self.with_checkpoints:
            return 0
        return next((saved.step for saved in self.store.checkpoints(job.id).newest_first()), 0)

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
            return f"Scale: as written, since the sweep defines no scale '{self.scale or ('paper' if self.gpus else 'laptop')}'."
        reach = "a GPU is in reach" if self.gpus else "no GPU is in reach"
        line = f"Scale: {self.scales}, {'as asked' if self.scale else f'because {reach}'}."
        if self.scale and self.scale != "paper":
            return line
        try:
            paper = (
                self.sweeps
                if self.scales == "paper"
                else load_sweeps(self.sources, "paper", self.overrides)
            )
        except InputError:
            return line  # the overrides suit only the scale that runs
        jobs = merge(job for sweep in paper for job in sweep.jobs)
        on_gpu = estimate.throughput(self.store, "cuda")
        hours = sum(map(on_gpu.seconds, jobs)) / 3600
        here = duration(estimate.wall_seconds(map(self.throughput.seconds, jobs), self.slots))
        return f"{line} All of paper scale would take about {here} here, or {hours:,.0f} GPU-hours ({on_gpu.basis})."

    def request(self, sweep: Sweep) -> Request:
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
        overrides = list(sweep.overrides)
        return Request(
            sweep.name, sweep.source, sweep.scale, overrides, sweep.figure, time.time(), trials
        )
