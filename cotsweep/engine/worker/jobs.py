"""One job from its start or its checkpoint to stored rows."""

import datetime
import json
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch

from cotsweep.config.section import Kind
from cotsweep.config.settings import EvalConfig
from cotsweep.engine import cost
from cotsweep.engine.progress import Placement, Progress, State
from cotsweep.engine.worker import process, saved
from cotsweep.engine.worker.training import Training, history_of, history_settings
from cotsweep.evaluation.baselines import evaluate_baselines
from cotsweep.evaluation.curves import Curves
from cotsweep.evaluation.evaluate import evaluate
from cotsweep.models.chain_model import ChainModel
from cotsweep.store import Store, rows
from cotsweep.sweep.jobs import BaselineJob, Job
from cotsweep.system import bundled


def _store_settings(store: Store, settings: EvalConfig) -> None:
    if not store.has("evals", settings.id):
        store.write_row("evals", settings.id, eval=settings.id, config=json.dumps(settings.config))


def _store_code(store: Store, *sections: Kind) -> None:
    """A copy for the record. Nothing runs it unless the user names it."""
    for section in sections:
        if source := getattr(section, "source", None):
            store.files.write(f"code/{source.hash}.py", source.text.encode())


def _evaluations(
    store: Store,
    job: Job | BaselineJob,
    step: int,
    fill: Callable[[EvalConfig, Curves], Iterator[float]],
) -> Iterator[float]:
    for index, settings in enumerate(job.evals):
        name, curves = f"{job.id}-{settings.id}", Curves()
        if store.has("risks", name):
            continue
        for share in fill(settings, curves):
            yield (index + share) / len(job.evals)
        labels = {"trial": job.id, "eval": settings.id, "step": step}
        _store_settings(store, settings)
        store.write_table("blocks", name, rows.block_rows(curves, **labels))
        store.write_table("risks", name, rows.risk_rows("risks", curves, **labels))


class BaselineWork:
    def __init__(self, job: BaselineJob, store: Store) -> None:
        self.job, self.store, self.share = job, store, 0.0

    def run(self) -> Iterator[None]:
        job = self.job
        for share in _evaluations(self.store, job, 0, partial(evaluate_baselines, job.task)):
            self.share = share
            yield
        _store_code(self.store, job.task)
        self.store.write_row(
            "tasks", job.id, trial=job.id, config=json.dumps({"task": job.task.config})
        )

    def progress(self) -> Progress:
        return Progress(self.job.id, "evaluating", share=self.share)

    def checkpoint(self) -> None:
        """Baselines take a minute or two, and start again."""


class TrialWork:
    def __init__(self, job: Job, store: Store, placement: Placement, device: torch.device) -> None:
        self.job, self.store, self.placement, self.device = job, store, placement, device
        self.training: Training | None = None
        self.overtaken = False  # another worker has finished this trial
        self.loss: float | None = None
        self.evaluated = 0.0

    def run(self) -> Iterator[None]:
        job, store, trial = self.job, self.store, self.job.trial
        if not store.has("trials", job.id):
            _store_settings(store, history_settings(job))
            self.training = Training(job, store, self.device)
            for _ in self.training.run():
                yield
                if self.overtaken:
                    break
            self.checkpoint()
            self.loss, self.training = self.training.loss(), None
        # Rows come from the stored weights, so that rival workers describe one model.
        began, state = time.monotonic(), saved.final_state(store, trial)
        model = ChainModel(trial).to(self.device)
        model.load_state_dict(state["model"])
        for share in _evaluations(store, job, trial.train.steps, partial(evaluate, model)):
            self.evaluated = share
            yield
        if not store.has("trials", job.id):
            _store_code(store, trial.task, trial.backbone)
            store.write_table("history", job.id, history_of(state))
            store.write_row(
                "trials",
                job.id,
                trial=job.id,
                config=json.dumps(trial.config),
                code_version=bundled.code_version(),
                libraries=process.library_versions(),
                device=process.device_name(self.device),
                device_share=self.placement.gpus
                if self.device.type == "cuda"
                else self.placement.threads,
                train_seconds=state["train_seconds"],
                seconds=state["seconds"] + time.monotonic() - began,
                finished=datetime.datetime.now(datetime.UTC),
            )
        store.checkpoints(job.id).prune_below(trial.train.steps)

    def progress(self) -> Progress:
        job, training = self.job, self.training
        step = training.step if training else job.trial.train.steps
        flops = cost.training_flops(job.trial, step) + self.evaluated * cost.evaluation_flops(job)
        loss = training.loss() if training else self.loss
        state: State = "training" if training else "evaluating"
        return Progress(job.id, state, step, loss, flops / cost.job_flops(job))

    def checkpoint(self) -> None:
        if self.training:
            self.overtaken = self.store.has("trials", self.job.id)
            if not self.overtaken:
                self.training.checkpoint()
