"""TensorBoard: a folder of event files for each trial."""

import math
import time
from collections.abc import Iterator
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from cotsweep.engine.trackers.update import Update


class Sink:
    def __init__(self, folder: Path) -> None:
        self.folder = folder / "tensorboard"
        # TensorBoard reads a run's files in the order of their names.
        self.file_name = f"events.out.tfevents.{time.time():.6f}.cotsweep"
        self.loss_step: dict[str, float] = {}  # each trial's latest

    def send(self, update: Update) -> None:
        path = self.folder / update.trial / self.file_name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            writer = RecordWriter(file)
            for event in self._events(update, first=file.tell() == 0):
                event.wall_time = time.time()
                writer.write(event.SerializeToString())

    def _events(self, update: Update, first: bool) -> Iterator[Event]:
        if first:
            yield Event(file_version="brain.Event:2")
            yield Event(summary=hparams_pb({"name": update.label, **update.config}, update.trial))
        for step, name, value in update.scalars:
            if name == "loss":
                if step < self.loss_step.get(update.trial, math.inf):
                    # Training went back to a checkpoint. This drops the points from here on.
                    yield Event(step=step, session_log=SessionLog(status=SessionLog.START))
                self.loss_step[update.trial] = step
            point = Summary.Value(tag=name, simple_value=value)
            yield Event(step=step, summary=Summary(value=[point]))

    def close(self) -> None:
        """No file stays open."""
