"""The first release's job classes, on top of today's. Only `_compat.py` imports them."""

import threading
from collections.abc import Iterator

import torch

from cotsweep.config.registry import with_code
from cotsweep.config.settings import EvalConfig
from cotsweep.engine.progress import Placement, Progress
from cotsweep.engine.worker.attempt import Attempt
from cotsweep.engine.worker.listeners import Recorder
from cotsweep.store import Store
from cotsweep.sweep.jobs import BaselineJob, Job
from cotsweep.tasks.base import Task
from cotsweep.training.trainer import Trainer


def history_settings(job: Job) -> EvalConfig:
    return job.history.evaluation


def chain_widths(task: Task) -> tuple[int, ...]:
    return task.widths_of_chain


class TrialWork(Attempt):
    def __init__(
        self, job: Job | BaselineJob, store: Store, placement: Placement, device: torch.device
    ) -> None:
        """The placement decides the device."""
        store.create()
        super().__init__(job, store.files.location, placement, threading.Event())

    def run(self) -> Iterator[None]:
        return self.pauses

    def progress(self) -> Progress:
        return self.meter.read()

    def checkpoint(self) -> None:
        self._checkpoint()


class BaselineWork(TrialWork):
    def __init__(self, job: BaselineJob, store: Store) -> None:
        super().__init__(job, store, Placement(), torch.device("cpu"))


class Training:
    def __init__(self, job: Job, store: Store, device: torch.device) -> None:
        self.job, self.trainer, recorder = job, Trainer(job.trial, device), Recorder(job, store)
        recorder.resume(self.trainer)
        self.trainer.listeners.append(recorder)
        self.history, self.checkpoint = recorder.history, self.trainer.checkpoint

    @property
    def step(self) -> int:
        return self.trainer.step

    def run(self) -> Iterator[None]:
        return self.trainer.fit(self.job.history, registry=with_code(*self.job.code))

    def loss(self) -> float | None:
        self.trainer.read_loss()
        return None if self.trainer.recent_loss is None else float(self.trainer.recent_loss)
