"""Weights & Biases: a run for each trial, with the trial's id as its own."""

import itertools
import os
from pathlib import Path
from typing import Any

import wandb

from cotsweep.engine.trackers.update import Update


class Sink:
    def __init__(self, folder: Path) -> None:
        self.runs: dict[str, Any] = {}  # those that are open

    def send(self, update: Update) -> None:
        run = self.runs.get(update.trial) or self._open(update)
        # W&B drops a row whose own step goes back, as ours does after a kill. So ours is a column.
        for step, points in itertools.groupby(update.scalars, key=lambda point: point[0]):
            run.log({"step": step} | {name: value for _, name, value in points})
        run.summary["state"] = update.state
        if update.ended:
            self.runs.pop(update.trial).finish(exit_code=int(update.state == "failed"))

    def _open(self, update: Update) -> Any:
        run = self.runs[update.trial] = wandb.init(
            project=os.environ.get("WANDB_PROJECT") or "cotsweep",
            id=update.trial,
            name=update.trial,
            notes=update.label,
            config=update.config,
            resume="allow",
            reinit="create_new",
            # They would describe this process, and not the worker that trains.
            settings=wandb.Settings(
                console="off", x_disable_stats=True, x_disable_meta=True, x_save_requirements=False
            ),
        )
        run.define_metric("*", step_metric="step")
        return run

    def close(self) -> None:
        for run in self.runs.values():  # their trials never reported an end
            run.finish(exit_code=1)
        wandb.teardown()
