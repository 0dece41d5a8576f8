"""Runs jobs in worker processes on this machine, without Ray."""

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections import deque

from cotsweep.engine.progress import Placement, Progress
from cotsweep.engine.runners.context import (
    MAX_PER_GPU,
    QueuedJob,
    RunContext,
    place,
    spoils_worker,
    this_machine,
    thread_environment,
)
from cotsweep.engine.runners.launch import pack
from cotsweep.sweep.jobs import Job
from cotsweep.system import bundled, machine
from cotsweep.training.gpu_pass import gpu_pass

# A card runs one process at a time, but overlaps the streams of a process.
STREAMS_PER_WORKER = 4


def can_share_worker(queued: QueuedJob) -> bool:
    """Whether it is a recorded trial, with less of a card than it would get unasked.

    The compiler's state, and a user's code, need a process to themselves.
    """
    job, placement = queued.job, queued.placement
    if not (isinstance(job, Job) and 0 < placement.gpus < 1 / MAX_PER_GPU and placement.compile):
        return False
    return not job.code and gpu_pass(job.trial) == "recorded"


class Child:
    """A worker process, bound to one card or to none, that takes job after job."""

    def __init__(self, card: int | None, threads: int, events: "Events") -> None:
        self.card = card
        self.jobs: dict[str, QueuedJob] = {}  # those that it is running, by id
        self.is_shared = False  # whether others may join them
        self.share = 0.0  # of the card, for its latest job
        environment = os.environ | thread_environment(threads)
        if card is not None:
            environment["CUDA_VISIBLE_DEVICES"] = machine.gpu_ids()[card]
        paths = [str(bundled.PACKAGE.parent), os.environ.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        command = [sys.executable, "-P", "-m", "cotsweep.engine.runners.local_child"]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment)
        threading.Thread(target=self._listen, args=(events,), daemon=True).start()

    def _listen(self, events: "Events") -> None:
        assert self.process.stdout
        with contextlib.suppress(EOFError, pickle.UnpicklingError), self.process.stdout as reports:
            while True:
                events.put((self, pickle.load(reports)))
        events.put((self, None))

    def start(self, queued: QueuedJob, results: str, is_shared: bool = False) -> None:
        assert self.process.stdin
        self.jobs[queued.job.id] = queued
        self.share, self.is_shared = queued.placement.gpus, is_shared
        has_stream = is_shared and self.card is not None
        with contextlib.suppress(BrokenPipeError):  # its death arrives as an event
            pickle.dump(pickle.dumps((pack(queued), results, has_stream)), self.process.stdin)
            self.process.stdin.flush()

    def dismiss(self) -> None:
        """Tells the process to checkpoint and exit."""
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()


Events = queue.SimpleQueue[tuple[Child, Progress | None]]  # None: the process has ended


class LocalRunner:
    """Starts the jobs in order, as cores and shares of cards come free."""

    def __init__(self, context: RunContext) -> None:
        self.context, self.node = context, this_machine()
        placed = (QueuedJob(job, place(job, [self.node], context.limits)) for job in context.jobs)
        self.waiting = deque(placed)
        self.children: list[Child] = []
        self.events = Events()

    def run(self) -> None:
        try:
            while self._busy() or (self.waiting and not self.context.stop.is_set()):
                if self.context.stop.is_set():
                    for child in self.children:
                        child.dismiss()
                else:
                    self._start_what_fits()
                with contextlib.suppress(queue.Empty):
                    self._handle(*self.events.get(timeout=0.2))
                self.waiting.extend(self.context.take_added([self.node]))
        finally:
            for child in self.children:
                child.dismiss()
            for child in self.children:
                child.process.wait()

    def _busy(self) -> list[tuple[int | None, Placement]]:
        return [(c.card, queued.placement) for c in self.children for queued in c.jobs.values()]

    def _start_what_fits(self) -> None:
        limits = self.context.limits
        slots = min(
            self.node.cpus // limits.cpus_per_trial, limits.max_concurrent or self.node.cpus
        )
        while self.waiting and len(busy := self._busy()) < slots:
            placement, card = self.waiting[0].placement, None
            if placement.gpus:
                cards = range(int(self.node.gpus))
                used, card = min((sum(p.gpus for c, p in busy if c == i), i) for i in cards)
                if used + placement.gpus > 1 + 1e-9:
                    return
            queued = self.waiting.popleft()
            # After a crash each job goes on alone, so that only the one at fault is given up.
            has_crashed = any(job == queued.job.id for job, _ in self.context.crashes)
            is_shared = can_share_worker(queued) and not has_crashed
            child = (is_shared and self._child_to_join(card)) or self._child_for(card, placement)
            child.start(queued, self.context.store.files.location, is_shared)

    def _child_to_join(self, card: int | None) -> Child | None:
        shared = (child for child in self.children if child.is_shared and child.card == card)
        return next((child for child in shared if 0 < len(child.jobs) < STREAMS_PER_WORKER), None)

    def _child_for(self, card: int | None, placement: Placement) -> Child:
        idle = [child for child in self.children if not child.jobs and child.card == card]
        for child in idle[1:]:
            if child.share != placement.gpus:
                self._retire(child)  # torch keeps the card's memory for as long as it lives
        if idle:
            return idle[0]
        self.children.append(Child(card, placement.threads, self.events))
        return self.children[-1]

    def _retire(self, child: Child) -> int:
        self.children.remove(child)
        child.dismiss()
        return child.process.wait()

    def _handle(self, child: Child, progress: Progress | None) -> None:
        if child not in self.children:
            return
        if progress is None:
            status = self._retire(child)
            for queued in child.jobs.values():
                if self.context.may_retry(queued.job.id, f"exit status {status}"):
                    self.waiting.appendleft(queued)
            return
        queued = child.jobs.pop(progress.job) if progress.ended else child.jobs[progress.job]
        if progress.state == "stopped" or spoils_worker(progress):
            self._retire(child)
            self.waiting.extendleft(child.jobs.values())  # they go on from their checkpoints
        if progress.state == "stopped":
            self.waiting.appendleft(queued)
        if retry := self.context.report_or_retry(queued, progress):
            self.waiting.appendleft(retry)
