"""Runs jobs in worker processes on this machine, without Ray."""

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections import deque
from dataclasses import dataclass

from cotsweep import bundled
from cotsweep.progress import Placement, Progress
from cotsweep.runners import orders as packing
from cotsweep.runners.orders import Orders
from cotsweep.spec import BaselineJob, Job


@dataclass
class Ticket:
    job: Job | BaselineJob
    placement: Placement


class Child:
    """A worker process, bound to one card or to none, that takes job after job."""

    def __init__(self, card: int | None, threads: int, events: "Events") -> None:
        self.card = card
        self.ticket: Ticket | None = None
        environment = os.environ | packing.thread_environment(threads)
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if card is not None:
            environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[card] if visible else str(card)
        paths = [str(bundled.PACKAGE.parent), os.environ.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        command = [sys.executable, "-P", "-m", "cotsweep.runners.local_child"]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment)
        threading.Thread(target=self._listen, args=(events,), daemon=True).start()

    def _listen(self, events: "Events") -> None:
        assert self.process.stdout
        with contextlib.suppress(EOFError, pickle.UnpicklingError), self.process.stdout as reports:
            while True:
                events.put((self, pickle.load(reports)))
        events.put((self, None))

    def start(self, ticket: Ticket, results: str) -> None:
        assert self.process.stdin
        self.ticket = ticket
        with contextlib.suppress(BrokenPipeError):  # its death arrives as an event
            pickle.dump(pickle.dumps((ticket.job, results, ticket.placement)), self.process.stdin)
            self.process.stdin.flush()

    def dismiss(self) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()


Events = queue.SimpleQueue[tuple[Child, Progress | None]]


class LocalRunner:
    def __init__(self, orders: Orders) -> None:
        self.orders, self.node = orders, packing.this_machine()
        placed = (
            Ticket(job, packing.place(job, [self.node], orders.limits)) for job in orders.jobs
        )
        self.waiting = deque(placed)
        self.children: list[Child] = []
        self.events = Events()

    def run(self) -> None:
        try:
            while self._busy() or (self.waiting and not self.orders.stop.is_set()):
                if self.orders.stop.is_set():
                    for child in self.children:
                        child.dismiss()
                else:
                    self._start_what_fits()
                with contextlib.suppress(queue.Empty):
                    self._handle(*self.events.get(timeout=0.2))
        finally:
            for child in self.children:
                child.dismiss()
            for child in self.children:
                child.process.wait()

    def _busy(self) -> list[tuple[int | None, Placement]]:
        return [(child.card, child.ticket.placement) for child in self.children if child.ticket]

    def _start_what_fits(self) -> None:
        limits = self.orders.limits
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
            idle = (c for c in self.children if not c.ticket and card in (None, c.card))
            if (child := next(idle, None)) is None:
                self.children.append(child := Child(card, placement.threads, self.events))
            child.start(self.waiting.popleft(), self.orders.store.files.location)

    def _handle(self, child: Child, progress: Progress | None) -> None:
        ticket = child.ticket
        if child not in self.children:
            return
        if progress is None:
            self.children.remove(child)
            child.dismiss()
            status = child.process.wait()
            if ticket and self.orders.may_retry(ticket.job.id, f"exit status {status}"):
                self.waiting.appendleft(ticket)
            return
        if progress.ended:
            child.ticket = None
        if progress.state == "stopped" and ticket:
            self.waiting.appendleft(ticket)
        if progress.state == "stopped" or (progress.state == "failed" and child.card is not None):
            self.children.remove(child)  # it is leaving, or its CUDA context may be spoilt
            child.dismiss()
            child.process.wait()
        self.orders.report(progress)
