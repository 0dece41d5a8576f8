"""Runs what sweeps lack, for the command line and for Python alike. It prints nothing."""

import contextlib
import dataclasses
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from cotsweep.engine import gaps
from cotsweep.engine.outcome import Outcome
from cotsweep.engine.plan import RunPlan
from cotsweep.engine.progress import Progress
from cotsweep.engine.records import scale_last_run
from cotsweep.engine.runners import cluster as clusters
from cotsweep.engine.runners.context import (
    Limits,
    RunContext,
    capacity,
    check_fits,
    place,
    this_machine,
)
from cotsweep.engine.search.driver import Entry, SearchDriver
from cotsweep.engine.search.standings import require_libraries
from cotsweep.store import Store
from cotsweep.sweep.jobs import BaselineJob, Job

RECORD_SECONDS = 5.0  # between updates of a search's record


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


class _Run:
    """One command's work: its searches first, and then every job that is to be reported."""

    def __init__(
        self,
        runner: str,
        limits: Limits,
        observers: Sequence[Observer],
        stack: contextlib.ExitStack,
    ) -> None:
        self.runner, self.limits, self.observers, self.stack = runner, limits, observers, stack
        self.cluster: clusters.Cluster | None = None
        self.stop, self.outcome = threading.Event(), Outcome()
        self.latest: dict[str, Progress] = {}

    def _queued(self, job: Job | BaselineJob, name: str, seconds: float) -> None:
        self.latest[job.id], self.outcome.names[job.id] = Progress(job.id, "waiting"), name
        for observer in self.observers:
            observer.queued(job, name, seconds)

    def _report(self, progress: Progress) -> None:
        self.latest[progress.job] = progress
        for observer in self.observers:
            observer.report(progress)

    def _context(self, jobs: Sequence[Job | BaselineJob], store: Store) -> RunContext:
        return RunContext(jobs, store, self.limits, self._report, self.observers[0].note, self.stop)

    def _schedule(self, context: RunContext) -> None:
        if not context.jobs:
            return
        with _stopping_on_signals(self.stop):
            if self.runner == "local":
                from cotsweep.engine.runners.local import LocalRunner

                LocalRunner(context).run()
            else:
                self.cluster = self.cluster or self.stack.enter_context(clusters.private_ray())
                from cotsweep.engine.runners.tune import run_on

                with _stopping_on_signals(self.stop):  # again, since Ray replaces the handlers
                    run_on(self.cluster, context)
        self.outcome.interrupted = self.stop.is_set()

    def record(self, plan: RunPlan) -> None:
        self.outcome.requests = [plan.store.record(plan.request(sweep)) for sweep in plan.sweeps]

    def search(self, plan: RunPlan) -> None:
        placement = place(next(iter(plan.samples_left)), plan.nodes, self.limits)
        slots = self.limits.max_concurrent or max(1, capacity(placement, plan.nodes))
        recorded = time.monotonic()

        def on_settled(entry: Entry) -> None:
            nonlocal recorded
            for trial in self.latest.keys() & entry.sample.trials:
                if entry.sample.state == "pruned":
                    self._report(
                        dataclasses.replace(self.latest[trial], state="pruned", scalars=())
                    )
            if time.monotonic() > recorded + RECORD_SECONDS:
                self.record(plan)
                recorded = time.monotonic()

        driver = SearchDriver(plan.standings, plan.store, on_settled)

        def next_jobs() -> Iterator[Job]:
            for job, name in driver.next_jobs(slots):
                self._queued(job, name, plan.throughput.seconds(job))
                yield job

        def report(progress: Progress) -> None:
            self._report(progress)
            driver.report(progress)
            if progress.ended and not self.stop.is_set():
                context.added += next_jobs()

        context = self._context(list(next_jobs()), plan.store)
        context.report, context.expects_more = report, lambda: bool(driver.running)
        self._schedule(context)
        for trial, (name, cause) in driver.failed.items():
            self.outcome.failed[trial], self.outcome.names[trial] = cause, name

    def finish(self, plan: RunPlan) -> None:
        gaps.write_settings(plan.store, [*plan.jobs, *plan.baselines])
        for job, seconds in plan.left.items():
            self._queued(job, plan.names[job.id], seconds)
        self._schedule(self._context(list(plan.left), plan.store))
        outcome, contents = self.outcome, plan.store.contents()
        outcome.failed |= plan.diverged
        outcome.names |= plan.names
        for job in plan.left:
            if cause := self.latest[job.id].cause:
                outcome.failed[job.id] = cause
            elif job.id not in contents.owners or contents.missing(job):
                if not outcome.interrupted:
                    outcome.failed[job.id] = "it ended without its rows"
            elif isinstance(job, Job):
                outcome.worked_on.append(job.id)
        # A cell with failed samples has been named through those.
        for standing in (one for one in plan.standings if not (one.winner or one.unsettled())):
            outcome.names[standing.cell.id] = standing.cell.name
            outcome.failed[standing.cell.id] = "diverged: none of its samples trained to the end"


def _check_own_code(plan: RunPlan) -> None:
    jobs = (job for job in [*plan.left, *plan.samples_left] if isinstance(job, Job))
    own = (j for j in jobs if j.code or j.trial.task.source or j.trial.backbone.source)
    distinct = {(j.trial.task, j.trial.backbone, j.trial.model, j.trial.mode): j for j in own}
    for job in distinct.values():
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
) -> Outcome:
    """Bad input raises `InputError` before anything is written."""
    if not train and scale is None and store.exists:
        scale = scale_last_run(store, sweeps)
    plan = RunPlan(sweeps, store, scale, overrides, [this_machine()], limits=limits)
    plan.refuse_oversized(here=not address)
    for standing in plan.standings if plan.samples_left else ():
        require_libraries(standing.cell)
    _check_own_code(plan)
    with contextlib.ExitStack() as stack:
        run = _Run(runner, limits, observers, stack)
        if address and (plan.left or plan.samples_left or scale is None):
            run.cluster = stack.enter_context(clusters.joined_ray(address))
            plan = RunPlan(sweeps, store, scale, overrides, run.cluster.nodes, limits=limits)
        if not train:
            plan.refuse_untrained()
        jobs = [*plan.left, *plan.samples_left]
        if run.cluster is None or run.cluster.complete:
            check_fits([place(job, plan.nodes, limits) for job in jobs], plan.nodes)
        if run.cluster and jobs:
            from cotsweep.engine.runners.tune import check_shared

            check_shared(store, run.cluster)
        for observer in observers:
            stack.enter_context(observer.watching(plan))
        store.create()
        if jobs:  # here, since workers that did so at once could undo each other's writes
            store.unpack()
        run.record(plan)
        if plan.samples_left:
            run.search(plan)
            plan = plan.with_search_results()
            run.record(plan)
        if not run.stop.is_set():
            run.finish(plan)
    run.outcome.trials, run.outcome.results = [job.id for job in plan.jobs], store.files.location
    return run.outcome
