"""What listens to a trainer: the record of its history and checkpoints, and the progress meter."""

import json
import logging
import time

import pyarrow as pa
import torch

from cotsweep.engine import cost
from cotsweep.engine.progress import Progress, State
from cotsweep.engine.worker import saved
from cotsweep.evaluation.curves import Curves, after_first
from cotsweep.store import Store, lineages, rows
from cotsweep.store.checkpoints import Saved, is_kept
from cotsweep.store.folder import to_parquet
from cotsweep.sweep.jobs import BaselineJob, Job
from cotsweep.training import events
from cotsweep.training.trainer import Trainer

log = logging.getLogger(__name__)
PUBLISH_SECONDS = 2.0


class Recorder:
    """Keeps a trial's history, and saves it with each checkpoint."""

    def __init__(self, job: Job, store: Store) -> None:
        self.job, self.store, self.checkpoints = job, store, store.checkpoints(job.id)
        self.history: list[pa.Table] = []
        self.to_keep = lineages.steps_to_keep(job)  # until each is saved
        self.saved_step, self.started = 0, time.monotonic()
        self.published, self.publish_after = 0, self.started + PUBLISH_SECONDS

    def resume(self, trainer: Trainer) -> None:
        """Loads the furthest checkpoint on the trial's way, its own or another trial's."""
        job = self.job
        lineages.enrol(self.store, job)
        found = lineages.starts(self.store, job)
        self._adopt(found)
        limit = min(self.to_keep & job.kept_steps, default=job.trial.train.steps)
        if any(one.step > limit for one in self.checkpoints.newest_first()):
            log.warning("%s goes back, to keep the checkpoint of step %d", job.id[:8], limit)
        if state := saved.first_readable(self.store, (one for one in found if one.step <= limit)):
            with saved.explaining_misfit(self.store, job.id, state):
                trainer.load_state_dict(state)
            history = saved.history_of(state)
            if (owner := history["trial"][0].as_py()) != job.id:
                log.warning("%s goes on from step %d of %s", job.id[:8], trainer.step, owner[:8])
            self.history = [history.set_column(0, "trial", pa.repeat(job.id, len(history)))]
            self.saved_step = trainer.step
            self.started -= state["seconds"]

    def _adopt(self, found: list[Saved]) -> None:
        """Copies the checkpoints to keep that exist already, so that they outlive their owners."""
        own = {one for one in self.checkpoints.newest_first() if is_kept(one.name)}
        for one in sorted(found, key=lambda one: one not in own):
            if one.step in self.to_keep and (state := saved.first_readable(self.store, [one])):
                if one not in own:
                    self.checkpoints.save(one.step, saved.serialise(state), keep=True)
                self.to_keep.remove(one.step)

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.RisksMeasured):
            labels = {"trial": self.job.id, "eval": event.settings.id, "step": event.step}
            self.history.append(rows.risk_rows("history", event.curves, loss=event.loss, **labels))
        if isinstance(event, events.LossRead) and time.monotonic() > self.publish_after:
            self._publish()
        if isinstance(event, events.Checkpointed):
            self._save(event)
            if event.step < self.job.trial.train.steps:
                self._publish()

    def _save(self, event: events.Checkpointed) -> None:
        if event.step == self.saved_step:
            return
        history = bytearray(to_parquet(pa.concat_tables(self.history)))
        more = {
            "history": torch.frombuffer(history, dtype=torch.uint8),
            "seconds": time.monotonic() - self.started,
            "transformers": saved.TRANSFORMERS,
        }
        self.checkpoints.save(
            event.step, saved.serialise(event.state | more), event.step in self.to_keep
        )
        self.to_keep.discard(event.step)
        self.checkpoints.prune_below(self.saved_step)  # one stays, in case this one is damaged
        self.saved_step = event.step

    def _publish(self) -> None:
        """Writes the history so far, for readers who cannot wait for the trial's end."""
        if len(self.history) > self.published:
            table = pa.concat_tables(self.history)
            config, seconds = json.dumps(self.job.trial.config), time.monotonic() - self.started
            for name, value in {"trial_config": config, "seconds": seconds}.items():
                table = table.append_column(name, pa.repeat(value, len(table)))
            self.store.write_table("unfinished", self.job.id, table)
            self.published = len(self.history)
            self.publish_after = time.monotonic() + PUBLISH_SECONDS


class ProgressMeter:
    """Sums events up as a `Progress`, which reaches the display, Tune and the trackers."""

    def __init__(self, job: Job | BaselineJob) -> None:
        self.job, self.step = job, 0
        self.loss: float | None = None
        self.evaluated: float | None = None  # the share of the evaluations, once they have begun
        self.scalars: dict[tuple[int, str], float] = {}

    def __call__(self, event: events.Event) -> None:
        self.step = event.step
        if isinstance(event, events.LossRead):
            self.loss = self.scalars[event.step, "loss"] = event.loss
        if isinstance(event, events.RisksMeasured):
            self.add_curves(event.curves, "" if event.settings.split == "test" else "validation/")

    def add_curves(self, curves: Curves, prefix: str) -> None:
        for key, curve in curves.items():
            name = prefix + key.probe + ("" if key.probe == "composed" else f"_{key.layer}")
            self.scalars[self.step, f"{name}/mean_risk"] = float(after_first(curve.risk).mean())
            self.scalars[self.step, f"{name}/risk_at_N"] = float(curve.risk[-1])
            for metric, values in curve.metrics.items():
                self.scalars[self.step, f"{name}/{metric}_at_N"] = float(values.risk[-1])

    def take_scalars(self) -> tuple[tuple[int, str, float], ...]:
        taken, self.scalars = self.scalars, {}
        return tuple((step, name, value) for (step, name), value in taken.items())

    def read(self) -> Progress:
        job, share = self.job, self.evaluated or 0.0
        if isinstance(job, Job):
            done = cost.training_flops(job.trial, self.step) + share * cost.evaluation_flops(job)
            share = done / cost.job_flops(job)
        state: State = "training" if self.evaluated is None else "evaluating"
        return Progress(job.id, state, self.step, self.loss, share)
