"""Drives a job in short stretches, so that any runner can report on it and stop it."""

import contextlib
import dataclasses
import logging
import logging.handlers
import os
import queue
import re
import socket
import threading
import time
import traceback
from collections.abc import Iterator

import torch

from cotsweep.engine.progress import Placement, Progress
from cotsweep.engine.worker import process
from cotsweep.engine.worker.jobs import BaselineWork, TrialWork
from cotsweep.errors import InputError, StorageError
from cotsweep.store import Store
from cotsweep.store.files import PATIENCE_SECONDS
from cotsweep.sweep.jobs import BaselineJob, Job
from cotsweep.system.machine import has_bf16

HEARTBEAT_SECONDS = 15.0
log = logging.getLogger("cotsweep")


class Attempt:
    """One worker's go at one job. The job's own errors are stored and reported, never raised."""

    def __init__(
        self, job: Job | BaselineJob, results: str, placement: Placement, stop: threading.Event
    ) -> None:
        self.job, self.results, self.placement, self.stop = job, results, placement, stop
        self.store: Store | None = None
        self.work: TrialWork | BaselineWork | None = None
        self.pauses: Iterator[None] = iter(())
        self.last = Progress(job.id, "waiting")
        self.checkpointed, self.heartbeat = time.monotonic(), -HEARTBEAT_SECONDS

    def advance(self, seconds: float) -> Progress:
        """Works for about this long. Once `stop` is set, it checkpoints and ends."""
        if self.last.ended:
            return self.last
        warnings: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        log.addHandler(handler := logging.handlers.QueueHandler(warnings))
        try:
            self.last = self._work(time.monotonic() + seconds)
        except Exception as error:
            self.last = self._failed(error)
        finally:
            log.removeHandler(handler)
        if self.last.ended:
            self.work, self.pauses = None, iter(())
            with contextlib.suppress(StorageError):
                if self.store:
                    self.store.files.delete(f"running/{self.job.id}.json")
        notes = tuple(warnings.get().getMessage() for _ in range(warnings.qsize()))
        return dataclasses.replace(self.last, notes=notes)

    def _begin(self) -> TrialWork | BaselineWork:
        self.store = Store(self.results, PATIENCE_SECONDS)
        if not self.store.exists:
            raise StorageError(f"{socket.gethostname()} cannot see the results folder")
        self.store.files.delete(f"failures/{self.job.id}.json")
        device = process.prepare(self.placement)
        if isinstance(self.job, BaselineJob):
            return BaselineWork(self.job, self.store)
        if self.placement.gpus and not torch.cuda.is_available():
            log.warning("a GPU was assigned but this torch cannot use it, so the CPU trains")
        if self.job.trial.train.precision == "bf16" and device.type == "cpu" and not has_bf16():
            log.warning("this processor has no bf16, so train.precision=fp32 would be faster")
        return TrialWork(self.job, self.store, self.placement, device)

    def _work(self, until: float) -> Progress:
        if self.work is None:
            if self.stop.is_set():
                return dataclasses.replace(self.last, state="stopped")
            self.work = self._begin()
            self.pauses = self.work.run()
        while not self.stop.is_set():
            try:
                next(self.pauses)
            except StopIteration:
                return dataclasses.replace(self.work.progress(), state="done", share=1.0)
            if time.monotonic() >= self.checkpointed + self.placement.checkpoint_seconds:
                self.work.checkpoint()
                self.checkpointed = time.monotonic()
            if time.monotonic() >= until:
                return self._beat(self.work.progress())
        self.work.checkpoint()
        return dataclasses.replace(self.work.progress(), state="stopped")

    def _beat(self, progress: Progress) -> Progress:
        if self.store and time.monotonic() >= self.heartbeat + HEARTBEAT_SECONDS:
            where = {"host": socket.gethostname(), "pid": os.getpid(), "time": time.time()}
            self.store.write_json(
                f"running/{self.job.id}.json", where | dataclasses.asdict(progress)
            )
            self.heartbeat = time.monotonic()
        return progress

    def _failed(self, error: Exception) -> Progress:
        plain = isinstance(error, StorageError | FloatingPointError | InputError)
        cause = str(error) if plain else f"{type(error).__name__}: {error}"
        if self.store:
            details = re.sub(r'File ".*[/\\](?=.+[/\\].+")', 'File "', traceback.format_exc())
            relative = [text.replace(f"{self.store.files.root}/", "") for text in (cause, details)]
            self.store.note_failure(self.job.id, *relative)
        return dataclasses.replace(self.last, state="failed", cause=cause)
