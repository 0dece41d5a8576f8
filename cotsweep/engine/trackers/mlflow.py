"""MLflow: a run for each trial, found again by a tag that holds the trial's id."""

import os
import re
import tempfile
import time
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from cotsweep.engine.trackers.update import Update

LOCAL_STORE = Path("mlflow.db")  # where `mlflow ui` looks
STATUS = {"done": "FINISHED", "failed": "FAILED"}  # any other end is KILLED
METRICS_AT_ONCE = 1000  # MLflow's limit


def _local_store() -> str:
    """Its URI. Making one takes seconds, and half of one is useless, so it is made aside."""
    if not LOCAL_STORE.exists():
        with tempfile.TemporaryDirectory(prefix=".mlflow-", dir=".") as scratch:
            MlflowClient(f"sqlite:///{scratch}/new.db").search_experiments()
            if not LOCAL_STORE.exists():
                Path(scratch, "new.db").rename(LOCAL_STORE)
    return f"sqlite:///{LOCAL_STORE}"


class Sink:
    def __init__(self, folder: Path) -> None:
        self.client = MlflowClient(os.environ.get("MLFLOW_TRACKING_URI") or _local_store())
        self.experiment = self._experiment()
        self.runs: dict[str, str] = {}  # MLflow's ids of those that are open

    def _experiment(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (given := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return given
        found = self.client.get_experiment_by_name(name := name or "cotsweep")
        return str(found.experiment_id if found else self.client.create_experiment(name))

    def send(self, update: Update) -> None:
        run, now = self.runs.get(update.trial) or self._open(update), int(time.time() * 1000)
        # A step that comes twice in one batch has one timestamp, so only its last value is kept.
        latest = {(step, re.sub(r"[^\w./ -]", "_", name)): v for step, name, v in update.scalars}
        metrics = [Metric(name, value, now, step) for (step, name), value in latest.items()]
        for start in range(0, len(metrics), METRICS_AT_ONCE):
            self.client.log_batch(run, metrics[start : start + METRICS_AT_ONCE])
        if update.ended:
            self._end(update.trial, update.state)

    def _open(self, update: Update) -> str:
        client, tags = self.client, {"cotsweep.trial": update.trial, "cotsweep.name": update.label}
        found = client.search_runs([self.experiment], f"tags.`cotsweep.trial` = '{update.trial}'")
        run = found[0] if found else client.create_run(self.experiment, None, tags, update.trial)
        run_id, known = str(run.info.run_id), run.data.params  # which MLflow lets nobody change
        params = [Param(key, str(v)) for key, v in update.config.items() if key not in known]
        client.log_batch(run_id, params=params)
        client.set_tag(run_id, "cotsweep.state", "running")
        client.update_run(run_id, "RUNNING")
        self.runs[update.trial] = run_id
        return run_id

    def _end(self, trial: str, state: str) -> None:
        self.client.set_tag(self.runs[trial], "cotsweep.state", state)
        self.client.set_terminated(self.runs[trial], STATUS.get(state, "KILLED"))
        del self.runs[trial]

    def close(self) -> None:
        for trial in list(self.runs):  # they never reported an end
            self._end(trial, "stopped")
