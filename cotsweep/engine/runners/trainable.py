"""A job as a Ray Tune trainable: short steps, and a checkpoint whenever it is told to stop."""

import dataclasses
import os
import pickle
import signal
import threading
from typing import TYPE_CHECKING, Any

import ray
from ray import tune

if TYPE_CHECKING:
    from cotsweep.engine.worker import Attempt

REPORT_SECONDS = 2.0


class JobTrainable(tune.Trainable):
    """Tune keeps no checkpoint of its own: a new attempt resumes from the results folder."""

    def setup(self, config: dict[str, Any]) -> None:
        if home := os.environ.get("COTSWEEP_USER_HOME"):
            os.environ["HOME"] = home  # a private Ray has another, but credentials are here
        self.stopping, self.busy = threading.Event(), False
        signal.signal(signal.SIGTERM, self._on_sigterm)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.order: bytes = new_config["order"]
        self.attempt: Attempt | None = None
        self.announced = False
        return True

    def step(self) -> dict[str, Any]:
        node = ray.get_runtime_context().get_node_id()
        if not self.announced or self.config.get("abandoned"):
            self.announced = True  # so that the runner knows the node before anything can crash
            return {"node": node, "done": bool(self.config.get("abandoned"))}
        self.busy = True
        if self.attempt is None:
            job, results, placement = pickle.loads(self.order)
            from cotsweep.engine.worker import Attempt

            self.attempt = Attempt(job, results, placement, self.stopping)
        progress = self.attempt.advance(REPORT_SECONDS)
        self.busy = False
        if self.stopping.is_set():
            self._leave()
        return {"node": node, "done": progress.ended, **dataclasses.asdict(progress)}

    def cleanup(self) -> None:
        self.stopping.set()
        if self.attempt is not None:
            self.busy = True
            self.attempt.advance(0)
            self.busy = False

    def _on_sigterm(self, *_: object) -> None:
        self.stopping.set()
        if not self.busy:  # in mid-step, the weights are not fit to be saved
            self._leave()

    def _leave(self) -> None:
        self.cleanup()
        os._exit(1)  # Tune then queues the job again
