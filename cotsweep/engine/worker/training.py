"""A trial's training from its newest checkpoint: steps, history and further checkpoints."""

import logging
import math
import time
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import torch

from cotsweep.config.settings import EvalConfig
from cotsweep.engine.worker import saved
from cotsweep.evaluation.curves import Curves
from cotsweep.evaluation.evaluate import evaluate
from cotsweep.store import Store, lineages, rows
from cotsweep.store.folder import from_parquet, to_parquet
from cotsweep.sweep.jobs import Job
from cotsweep.training import schedule
from cotsweep.training.trainer import Trainer

log = logging.getLogger(__name__)


def history_settings(job: Job) -> EvalConfig:
    return EvalConfig(prompts=job.history.prompts, examples=job.history.examples)


class Training:
    def __init__(self, job: Job, store: Store, device: torch.device) -> None:
        self.job, self.checkpoints = job, store.checkpoints(job.id)
        self.trainer = Trainer(job.trial, device)
        self.history: list[pa.Table] = []
        self.loss_sum = torch.zeros((), dtype=torch.float64, device=device)  # since `recorded`
        self.recorded = -1  # the last step in the history
        self.train_seconds = self.seconds = 0.0
        self.recent_loss: torch.Tensor | None = None
        lineages.enrol(store, job.trial)
        found = [*self.checkpoints.newest_first(), *lineages.ancestors(store, job.trial)]
        if state := saved.first_readable(store, sorted(found, key=lambda one: -one.step)):
            self.trainer.restore(state)
            history = history_of(state)
            if (owner := history["trial"][0].as_py()) != job.id:
                log.warning("%s goes on from step %d of %s", job.id[:8], self.step, owner[:8])
            self.history = [history.set_column(0, "trial", pa.repeat(job.id, len(history)))]
            self.loss_sum += state["loss_sum"]
            self.recorded = state["recorded"]
            self.train_seconds, self.seconds = state["train_seconds"], state["seconds"]
        self.saved_step = self.step
        self.started = time.monotonic() - self.seconds

    @property
    def step(self) -> int:
        return self.trainer.step

    def run(self) -> Iterator[None]:
        """Yields wherever it is safe to checkpoint or stop."""
        marks = schedule.history_steps(self.job.trial.train, self.job.history.points)
        while True:
            if self.step in marks and self.step > self.recorded:
                yield from self._record()
            if self.step == self.job.trial.train.steps:
                return
            began = time.monotonic()
            loss = self.trainer.advance()
            self.loss_sum += loss
            self.recent_loss = (
                loss if self.recent_loss is None else self.recent_loss.lerp(loss, 0.05)
            )
            self.train_seconds += time.monotonic() - began
            yield

    def loss(self) -> float | None:
        """The smoothed loss. Reading it waits for the device, so it is not done at every step."""
        loss = None if self.recent_loss is None else float(self.recent_loss)
        if loss is not None and not math.isfinite(loss):
            raise FloatingPointError(
                f"the loss turned {loss} by step {self.step}; try a lower rate"
            )
        return loss

    def _record(self) -> Iterator[None]:
        self.loss()
        curves, settings = Curves(), history_settings(self.job)
        probes = ["filtered"] if self.job.history.filtered else []
        for _ in evaluate(self.trainer.model, settings, curves, probes):
            yield
            if self.recorded == self.step:
                return  # a checkpoint has finished this record meanwhile
        loss = float(self.loss_sum) / (self.step - self.recorded) if self.step else None
        labels = {"trial": self.job.id, "eval": settings.id, "step": self.step, "loss": loss}
        self.history.append(rows.risk_rows("history", curves, **labels))
        self.loss_sum.zero_()
        self.recorded = self.step

    def checkpoint(self) -> None:
        if self.step == self.saved_step:
            return
        if self.step == self.job.trial.train.steps > self.recorded:
            for _ in self._record():  # a final checkpoint holds the whole history
                pass
        self.loss()
        if not all(parameter.isfinite().all() for parameter in self.trainer.parameters):
            raise FloatingPointError(
                f"the weights turned nan by step {self.step}; try a lower rate"
            )
        history = bytearray(to_parquet(pa.concat_tables(self.history)))
        state = self.trainer.state() | {
            "history": torch.frombuffer(history, dtype=torch.uint8),
            "loss_sum": float(self.loss_sum),
            "recorded": self.recorded,
            "train_seconds": self.train_seconds,
            "seconds": time.monotonic() - self.started,
        }
        self.checkpoints.save(self.step, saved.serialise(state))
        self.checkpoints.prune_below(self.saved_step)  # one stays, in case this one is damaged
        self.saved_step = self.step


def history_of(state: dict[str, Any]) -> pa.Table:
    return from_parquet(state["history"].numpy().tobytes())
