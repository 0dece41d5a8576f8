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
from collections.abc import Callable, Iterator
from functools import partial

import torch

from cotsweep.config.registry import with_code
from cotsweep.engine import gaps
from cotsweep.engine.estimate import emulates_bf16
from cotsweep.engine.progress import Placement, Progress
from cotsweep.engine.worker import process, results, saved
from cotsweep.engine.worker.listeners import ProgressMeter, Recorder
from cotsweep.errors import InputError, StorageError
from cotsweep.evaluation.evaluate import evaluate, evaluate_baselines
from cotsweep.store import Store
from cotsweep.store.files import PATIENCE_SECONDS
from cotsweep.sweep.jobs import BaselineJob, Job
from cotsweep.training.trainer import Trainer

HEARTBEAT_SECONDS = 15.0
log = logging.getLogger("cotsweep")


class Attempt:
    """One worker's go at one job. The job's own errors are stored and reported, never raised."""

    def __init__(
        self, job: Job | BaselineJob, results: str, placement: Placement, stop: threading.Event
    ) -> None:
        self.job, self.results, self.placement, self.stop = job, results, placement, stop
        self.store: Store | None = None
        self.trainer: Trainer | None = None  # while it trains
        self.paused = False
        self.meter, self.pauses = ProgressMeter(job), self._run()
        self.last = Progress(job.id, "waiting")
        self.checkpointed, self.heartbeat = time.monotonic(), -HEARTBEAT_SECONDS
        self.warnings: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()

    def advance(self, seconds: float) -> Progress:
        """Works for about this long. Once `stop` is set, it checkpoints and ends."""
        until = time.monotonic() + seconds
        while (progress := self.take_turn(until)) is None:
            pass
        return progress

    def take_turn(self, report_at: float) -> Progress | None:
        """Works up to the next pause. A report waits for the device, so there is none until due."""
        if self.last.ended:
            return self.last
        log.addHandler(handler := logging.handlers.QueueHandler(self.warnings))
        try:
            progress = self._work(report_at)
        except Exception as error:
            progress = self._failed(error)
        finally:
            log.removeHandler(handler)
        if progress is None:
            return None
        self.last = progress
        if self.last.ended:
            self.trainer, self.pauses = None, iter(())  # frees the model
            with contextlib.suppress(StorageError):
                if self.store:
                    self.store.files.delete(f"running/{self.job.id}.json")
        notes = tuple(self.warnings.get().getMessage() for _ in range(self.warnings.qsize()))
        return dataclasses.replace(self.last, notes=notes, scalars=self.meter.take_scalars())

    def _work(self, report_at: float) -> Progress | None:
        if self.stop.is_set():
            self._checkpoint()
            return dataclasses.replace(self.meter.read(), state="stopped")
        try:
            next(self.pauses)
        except StopIteration:
            if self.paused:
                return dataclasses.replace(self.meter.read(), state="paused")
            return dataclasses.replace(self.meter.read(), state="done", share=1.0)
        if time.monotonic() >= self.checkpointed + self.placement.checkpoint_seconds:
            self._checkpoint()
        if time.monotonic() < report_at:
            return None
        if self.trainer:
            self.trainer.read_loss()
        return self._beat(self.meter.read())

    def _checkpoint(self) -> None:
        if self.store and self.trainer and self.store.has("trials", self.job.id):
            self.trainer = None  # another worker has finished this trial
        if self.trainer:
            self.trainer.checkpoint()
        self.checkpointed = time.monotonic()

    def _run(self) -> Iterator[None]:
        """The whole job. It yields wherever it is safe to checkpoint or stop."""
        job, store = self.job, Store(self.results, PATIENCE_SECONDS)
        self.store = store
        if not store.exists:
            raise StorageError(f"{socket.gethostname()} cannot see the results folder")
        store.files.delete(f"failures/{job.id}.json")
        device = process.prepare(self.placement)
        gaps.write_settings(store, [job])
        if isinstance(job, BaselineJob):
            yield from self._evaluate(store, job, lambda _: partial(evaluate_baselines, job.task))
            results.write_task(store, job)
            return
        # Stored risks must never be joined by those of other weights, so they too mean "trained".
        evaluated = any(store.has("risks", f"{job.id}-{settings.id}") for settings in job.evals)
        if not (evaluated or store.has("trials", job.id)):
            yield from self._train(job, store, device)
            self.paused = job.pause_at is not None
            if self.paused:
                return
        # Rows come from the stored weights, so that rival workers describe one model.
        began, state = time.monotonic(), saved.final_state(store, job.trial)

        def evaluator_at(step: int) -> results.Evaluator:
            weights = state if step == state["step"] else saved.state_at(store, job.trial, step)
            return partial(evaluate, saved.model_of(store, job.trial, weights).to(device))

        # An evaluation that lacks its checkpoint fails, and must not hold up the others.
        held = {0, *(one.step for one in store.checkpoints(job.id).newest_first())}
        evals = tuple(sorted(job.evals, key=lambda settings: settings.step not in held))
        self.meter.step = job.trial.train.steps
        yield from self._evaluate(store, dataclasses.replace(job, evals=evals), evaluator_at)
        results.write_trial(store, job, state, time.monotonic() - began, self.placement, device)
        store.checkpoints(job.id).prune_below(job.trial.train.steps)

    def _train(self, job: Job, store: Store, device: torch.device) -> Iterator[None]:
        if self.placement.gpus and device.type == "cpu":
            log.warning("a GPU was assigned but this torch cannot use it, so the CPU trains")
        in_bf16 = job.trial.train.precision == "bf16"
        if in_bf16 and device.type == "cpu" and emulates_bf16(job.trial):
            log.warning("this processor has no bf16, so train.precision=fp32 would be faster")
        compiled = None if self.placement.compile else False
        trainer, recorder = Trainer(job.trial, device, compiled), Recorder(job, store)
        recorder.resume(trainer)
        trainer.listeners += [recorder, self.meter]
        self.trainer, self.meter.step = trainer, trainer.step
        for _ in trainer.fit(job.history, job.pause_at, with_code(*job.code)):
            if trainer.step in recorder.to_keep:
                self._checkpoint()
            yield
            if self.trainer is None:
                return
        self._checkpoint()
        self.trainer = None

    def _evaluate(
        self, store: Store, job: Job | BaselineJob, evaluator_at: Callable[[int], results.Evaluator]
    ) -> Iterator[None]:
        for share, curves in results.write_evaluations(store, job, evaluator_at):
            self.meter.evaluated = share
            if curves and isinstance(job, Job):
                self.meter.add_curves(curves, f"final_{job.evals[0].split}/")
            yield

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
