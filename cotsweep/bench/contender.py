"""Timings of one implementation. Each has a process of its own, with its own heap and peak."""

import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from cotsweep.bench.plain import PlainTrainer
from cotsweep.engine.progress import Placement
from cotsweep.engine.worker import process
from cotsweep.models.chain_model import ChainModel
from cotsweep.models.trial import Trial
from cotsweep.tasks.base import draw
from cotsweep.tasks.sampling import Chain, seeded, squared_error
from cotsweep.training.trainer import Trainer

RISK_PROMPTS = 1000
CHECK_GROWTH = 1.05  # the risk is looked at whenever the steps have grown by this factor


class Contender:
    def __init__(self, plain: bool, placement: Placement) -> None:
        self.plain = plain
        torch.set_num_threads(placement.threads)
        on_card = placement.gpus and torch.cuda.is_available()
        self.device = torch.device("cuda" if on_card else "cpu")
        if not plain:
            process.prepare(placement)

    def _timed(self, work: Callable[[], Any]) -> tuple[float, Any]:
        began, result = time.perf_counter(), work()
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - began, result

    def _chain(self, prompts: int) -> Chain:
        trial = self.trainer.trial
        chain = draw(trial.task, prompts, trial.train.examples + 1, seeded("bench"))
        return [step.to(self.device) for step in chain]

    def describe(self) -> tuple[str, str]:
        return self.device.type, process.device_name(self.device)

    def start(self, trial: Trial) -> None:
        self.trainer: Any = (PlainTrainer if self.plain else Trainer)(trial, self.device)

    def step_seconds(self, steps: int) -> float:
        return self._timed(lambda: [self.trainer.train_step() for _ in range(steps)])[0] / steps

    @torch.no_grad()
    def curve(self, prompts: int) -> tuple[float, list[float]]:
        """Seconds, and the composed risk at every n."""
        chain, model = self._chain(prompts), self.trainer.model
        seconds, answers = self._timed(lambda: model.rollout(chain))
        errors = squared_error(answers if self.plain else answers.y, chain[-1])
        return seconds, (errors.mean(0) / self.trainer.trial.task.d).tolist()

    def _risk_at_end(self) -> float:
        """Both sides' weights are scored by cotsweep's model, which is quicker."""
        judge, chain = ChainModel(self.trainer.trial).to(self.device), self._chain(RISK_PROMPTS)
        vocabulary = {"backbone.wte.weight": judge.backbone.wte.weight}
        judge.load_state_dict(self.trainer.model.state_dict() | vocabulary)
        answers = judge.predict([step[:, :-1] for step in chain], chain[0][:, -1])
        return float(squared_error(answers, chain[-1][:, -1]).mean()) / judge.trial.task.d

    def train_to(self, trial: Trial, risk: float, patience: float) -> dict[str, Any]:
        """Trains until the composed risk at N is this low. Looking at the risk is not timed."""
        self.start(trial)
        seconds, reached = 0.0, False
        while not reached and seconds < patience and self.trainer.step < trial.train.steps:
            steps = max(20, int(self.trainer.step * (CHECK_GROWTH - 1)))
            steps = min(steps, trial.train.steps - self.trainer.step)
            seconds += steps * self.step_seconds(steps)
            reached = self._risk_at_end() <= risk
        return {"seconds": seconds, "steps": self.trainer.step, "reached": reached}

    def matmul_flops(self, precision: str) -> float:
        size = 8192 if self.device.type == "cuda" else 1024
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        matrix = torch.randn(size, size, dtype=dtype, device=self.device)
        return 2 * size**3 / min(self._timed(lambda: matrix @ matrix)[0] for _ in range(10))

    def peak_bytes(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated()
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
