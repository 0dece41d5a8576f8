"""Runs what sweeps lack, for the command line and for Python alike. It prints nothing."""

import contextlib
import signal
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from cotsweep.engine import gaps
from cotsweep.engine.plan import RunPlan
from cotsweep.engine.progress import Progress
from cotsweep.engine.records import scale_last_run
from cotsweep.engine.runners import cluster as clusters
from cotsweep.engine.runners.context import Limits, RunContext, check_fits, place, this_machine
from cotsweep.store import Request, Store
from cotsweep.sweep.jobs import BaselineJob, Job


@dataclass
class Outcome:
    trials: list[str] = field(default_factory=list)  # every trial of the sweeps
    worked_on: list[str] = field(default_factory=list)  # those that this run finished
    failed: dict[str, str] = field(default_factory=dict)  # with their causes
    figures: list[str] = field(default_factory=list)
    interrupted: bool = False
    job_status: int = 0  # of a run at an http:// address, which tells nothing else
    results: str = field(default="", repr=False)
    requests: list[Request] = field(default_factory=list, repr=False)

    @property
    def exit_status(self) -> int:
        return 130 if self.interrupted else 1 if self.failed else self.job_status


class Observer(Protocol):
    """Follows a run, as the display does."""

    def watching(self, plan: RunPlan) -> contextlib.AbstractContextManager[None]:
        """Entered once the plan is accepted, and left when the last job has ended."""

    def queued(self, job: Job | BaselineJob, name: str, seconds: float) -> None:
        """Called before a job's first report. A search queues a trial again after each pause."""

    def report(self, progress: Progress) -> None: ...

    def note(self, text: str) -> None: ...


@contextlib.contextmanager
def _stopping_on_signals(stop: threading.Event) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM asks trials to checkpoint; a further Ctrl-C does not wait."""

    def ask_to_stop(number: int, _: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    before = {number: signal.signal(number, ask_to_stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _schedule(context: RunContext, runner: str, cluster: clusters.Cluster | None) -> None:
    with contextlib.ExitStack() as stack:
        stack.enter_context(_stopping_on_signals(context.stop))
        if runner == "local":
            from cotsweep.engine.runners.local import LocalRunner

            LocalRunner(context).run()
        else:
            cluster = cluster or stack.enter_context(clusters.private_ray())
            from cotsweep.engine.runners.tune import run_on

            stack.enter_context(_stopping_on_signals(context.stop))  # Ray replaces the handlers
            run_on(cluster, context)


def _run_jobs(
    plan: RunPlan,
    limits: Limits,
    runner: str,
    cluster: clusters.Cluster | None,
    observers: Sequence[Observer],
) -> Outcome:
    latest: dict[str, Progress] = {}

    def report(progress: Progress) -> None:
        latest[progress.job] = progress
        for observer in observers:
            observer.report(progress)

    for job, seconds in plan.left.items():
        for observer in observers:
            observer.queued(job, plan.names[job.id], seconds)
    context = RunContext(list(plan.left), plan.store, limits, report, observers[0].note)
    if plan.left:
        _schedule(context, runner, cluster)
    outcome = Outcome(failed=dict(plan.diverged), interrupted=context.stop.is_set())
    contents = plan.store.contents()
    for job in plan.left:
        cause = latest[job.id].cause if job.id in latest else ""
        if cause:
            outcome.failed[job.id] = cause
        elif job.id not in contents.owners or contents.missing(job):
            if not outcome.interrupted:
                outcome.failed[job.id] = "it ended without its rows"
        elif isinstance(job, Job):
            outcome.worked_on.append(job.id)
    return outcome


def _check_own_code(plan: RunPlan) -> None:
    jobs = (job for job in plan.left if isinstance(job, Job))
    own = (j for j in jobs if j.code or j.trial.task.source or j.trial.backbone.source)
    for job in {
        (j.trial.task, j.trial.backbone, j.trial.model, j.trial.mode): j for j in own
    }.values():
        from cotsweep.engine.worker.rehearsal import rehearse

        rehearse(job)


def execute(
    sweeps: Sequence[str | Path],
    store: Store,
    observers: Sequence[Observer],
    *,
    scale: str | None,
    overrides: Sequence[str],
    runner: str,
    address: str | None,
    train: bool,
    limits: Limits,
) -> tuple[RunPlan, Outcome]:
    """Bad input raises `InputError` before anything is written."""
    if not train and scale is None and store.exists:
        scale = scale_last_run(store, sweeps)
    plan, cluster = RunPlan(sweeps, store, scale, overrides, [this_machine()]), None
    plan.refuse_oversized(here=not address)
    _check_own_code(plan)
    with contextlib.ExitStack() as stack:
        if address and (plan.left or scale is None):
            cluster = stack.enter_context(clusters.joined_ray(address))
            plan = RunPlan(sweeps, store, scale, overrides, cluster.nodes)
        if not train:
            plan.refuse_untrained()
        if cluster is None or cluster.complete:
            check_fits([place(job, plan.nodes, limits) for job in plan.left], plan.nodes)
        if cluster and plan.left:
            from cotsweep.engine.runners.tune import check_shared

            check_shared(store, cluster)
        for observer in observers:
            stack.enter_context(observer.watching(plan))
        store.create()
        requests = [store.record(plan.request(sweep)) for sweep in plan.sweeps]
        gaps.write_settings(store, [*plan.jobs, *plan.baselines])
        outcome = _run_jobs(plan, limits, runner, cluster, observers)
    outcome.trials = [job.id for job in plan.jobs]
    outcome.results, outcome.requests = store.files.location, requests
    return plan, outcome
