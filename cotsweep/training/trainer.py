"""One model's training loop. It stores nothing itself, but emits events to its listeners."""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from cotsweep.config.registry import Registry
from cotsweep.config.settings import HistoryConfig
from cotsweep.errors import Diverged
from cotsweep.evaluation.curves import Curves
from cotsweep.evaluation.evaluate import evaluate
from cotsweep.models.chain_model import ChainModel
from cotsweep.models.trial import Trial
from cotsweep.tasks.sampling import seeded
from cotsweep.training import events, gradients, schedule
from cotsweep.training.batches import TrainingBatch, training_batch
from cotsweep.training.gpu_pass import COMPILE_FROM_STEPS, gpu_pass  # noqa: F401 (released here)
from cotsweep.training.parameter_groups import make_optimizers
from cotsweep.training.recording import Recording

log = logging.getLogger(__name__)


class Trainer:
    def __init__(self, trial: Trial, device: torch.device, compiled: bool | None = None) -> None:
        self.trial, self.device, self.step = trial, device, 0
        self.model = ChainModel(trial).to(device)
        self.parameters = [p for p in self.model.parameters() if p.requires_grad]
        self.optimizers = make_optimizers(self.model, trial.train)
        usual = gpu_pass(trial) if compiled is None and device.type == "cuda" else "eager"
        compiled, self.records = compiled or usual == "compiled", usual == "recorded"
        self.recording: Recording | None = None
        self.compiled_loss = gradients.checked_loss(trial, device) if compiled else None
        self.listeners: list[events.Listener] = []
        self.history = HistoryConfig()
        self.registry: Registry | None = None  # of the history's probes
        self.measured_at = -1  # the last step at which risks were measured
        self.loss_sum = torch.zeros((), dtype=torch.float64, device=device)  # since then
        self.recent_loss: Tensor | None = None
        self.train_seconds = 0.0

    def _emit(self, event: events.Event) -> None:
        for listener in self.listeners:
            listener(event)

    def fit(
        self, history: HistoryConfig, until: int | None = None, registry: Registry | None = None
    ) -> Iterator[None]:
        """Trains to the last step or `until`, and yields where it is safe to checkpoint or stop."""
        self.history, self.registry, last = history, registry, until or self.trial.train.steps
        marks = {last, *schedule.history_steps(self.trial.train, history.points)}
        while True:
            if self.step in marks:
                yield from self._measure()
            if self.step >= last:
                return
            began, loss = time.monotonic(), self.train_step()
            self.loss_sum += loss
            recent = self.recent_loss
            self.recent_loss = loss if recent is None else recent.lerp(loss, 0.05)
            self.train_seconds += time.monotonic() - began
            self._emit(events.Stepped(self.step))
            yield

    def train_step(self) -> Tensor:
        """Takes one step. The loss stays on the device, so that nothing waits for it."""
        train = self.trial.train
        if self.trial.backbone.seeds_dropout:
            self.model.train()
            torch.manual_seed(seeded("dropout", self.trial.seed, self.step).initial_seed())
        loss = self.backward()
        if train.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters, train.clip, foreach=True)
        factor = schedule.rate_factor(train, self.step)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * factor
            optimizer.step()
        self.zero_grad()
        self.step += 1
        return loss

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def backward(self) -> Tensor:
        """Computes this step's gradients, and returns its loss."""
        batch = training_batch(self.trial, self.step, self.device)
        try:
            if self.compiled_loss is not None:
                return gradients.compiled_backward(self.compiled_loss, self.model, batch)
            if self.records:
                return self._recording_for(batch).backward(batch)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # graph capture raises its own, besides the compiler's
            what = "recording" if self.records else "compiling"
            log.warning("%s failed, so training runs eagerly (%.200s)", what, error)
            self.compiled_loss, self.records = None, False
            self.zero_grad()
        return gradients.eager_backward(self.model, batch)

    def _recording_for(self, batch: TrainingBatch) -> Recording:
        if self.recording is not None and not self.recording.fits(batch):
            self.recording.loss.item()  # waits until its last replay has ended
            self.recording = None
        self.recording = self.recording or Recording(self.model, batch)
        return self.recording

    def read_loss(self) -> None:
        """Emits the smoothed loss. That waits for the device, so it is not done at every step."""
        if self.recent_loss is not None:
            if not math.isfinite(loss := float(self.recent_loss)):
                raise Diverged(f"the loss turned {loss} by step {self.step}")
            self._emit(events.LossRead(self.step, loss))

    def _measure(self) -> Iterator[None]:
        self.read_loss()
        curves, probes = Curves(), [self.history.probe, "filtered" if self.history.filtered else ""]
        pauses = evaluate(self.model, self.history.evaluation, curves, probes, self.registry)
        while self.measured_at < self.step and next(pauses, None) is not None:
            yield
        if self.measured_at < self.step:  # or else a checkpoint has finished it meanwhile
            loss = float(self.loss_sum) / (self.step - self.measured_at) if self.step else None
            self.loss_sum.zero_()
            self.measured_at = self.step
            self._emit(events.RisksMeasured(self.step, self.history.evaluation, curves, loss))

    def checkpoint(self) -> None:
        """Emits the state for a listener to save."""
        self.read_loss()
        if not all(parameter.isfinite().all() for parameter in self.parameters):
            raise Diverged(f"the weights turned nan by step {self.step}")
        if self.step == self.trial.train.steps:
            list(self._measure())  # a final checkpoint holds the whole history
        self._emit(events.Checkpointed(self.step, self.state_dict()))

    def state_dict(self) -> dict[str, object]:
        return {
            "step": self.step,
            "model": self.model.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "loss_sum": float(self.loss_sum),
            "recorded": self.measured_at,
            "train_seconds": self.train_seconds,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        self.step, self.measured_at = state["step"], state.get("recorded", -1)
        self.loss_sum.fill_(state.get("loss_sum", 0.0))
        self.train_seconds = state.get("train_seconds", 0.0)
