"""A job as a Ray Tune trainable: short steps, and a checkpoint whenever it is told to stop."""

import dataclasses
import os
import pickle
import signal
import threading
from collections.abc import Iterator
from typing import Any

import ray
from ray import tune

from cotsweep.engine.progress import Progress
from cotsweep.engine.runners.context import spoils_worker
from cotsweep.engine.runners.launch import run_packed

REPORT_SECONDS = 2.0


class JobTrainable(tune.Trainable):
    """Tune keeps no checkpoint of its own: a new attempt resumes from the results folder."""

    def setup(self, config: dict[str, Any], results: str = "") -> None:
        if home := os.environ.get("COTSWEEP_USER_HOME"):
            os.environ["HOME"] = home  # a private Ray has another, but credentials are here
        self.results, self.stopping = results, threading.Event()
        self.busy = self.spoilt = False
        signal.signal(signal.SIGTERM, self._on_sigterm)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.packed: bytes = new_config["packed"]
        self.reports: Iterator[Progress] | None = None
        self.announced = False
        return True

    def step(self) -> dict[str, Any]:
        if self.spoilt:  # Tune reuses every actor but one that has raised
            raise RuntimeError("this worker's job failed")
        node = ray.get_runtime_context().get_node_id()
        if not self.announced or self.config.get("abandoned"):
            self.announced = True  # so that the runner knows the node before anything can crash
            return {"node": node, "done": bool(self.config.get("abandoned"))}
        self.busy = True
        if self.reports is None:
            packed = pickle.loads(self.packed)
            self.reports = run_packed(packed, self.results, self.stopping, REPORT_SECONDS)
        progress = next(self.reports)
        self.busy, self.spoilt = False, spoils_worker(progress)
        if self.stopping.is_set():
            self._leave()
        done = progress.ended and not self.spoilt
        return {"node": node, "done": done, **dataclasses.asdict(progress)}

    def cleanup(self) -> None:
        self.stopping.set()
        if self.reports is not None:
            self.busy = True
            next(self.reports, None)  # with `stopping` set, the job checkpoints and ends
            self.busy = False

    def _on_sigterm(self, *_: object) -> None:
        self.stopping.set()
        if not self.busy:  # in mid-step, the weights are not fit to be saved
            self._leave()

    def _leave(self) -> None:
        self.cleanup()
        os._exit(1)  # Tune then queues the job again
