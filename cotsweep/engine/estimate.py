"""How long jobs will take: a cost model, scaled by measured times where there are any."""

import contextlib
import heapq
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cotsweep.engine import cost, gaps
from cotsweep.errors import ConfigError
from cotsweep.models.trial import Trial, own_code
from cotsweep.store import Store
from cotsweep.sweep.jobs import BaselineJob, Job
from cotsweep.system import machine

MIN_MEASURED_SECONDS = 5.0  # shorter trainings are mostly start-up
MAX_TRIALS_READ = 256


class Device(NamedTuple):
    flops: float  # a second, sustained
    block_seconds: float  # fixed cost of a step, for each transformer block
    description: str


ASSUMED = {
    "cpu": Device(60e9, 5.5e-3, "60 GFLOP/s a core"),  # their ratio fits the times in examples/
    "cuda": Device(10e12, 0.2e-3, "10 TFLOP/s a GPU"),
}


def emulates_bf16(trial: Trial) -> bool:
    """Whether bf16 would slow the trial here. Only GPT-2's own kernels can use integers instead."""
    head = trial.model.width // trial.model.heads
    fits_kernels = trial.backbone.has_bf16_kernels and head % 2 == 0
    return not (machine.has_bf16() or (fits_kernels and machine.has_tile_products()))


def bf16_gain() -> float:
    """About how many times faster this processor does a step's arithmetic in bf16."""
    in_torch = 2.0 if machine.has_bf16() else 1.0  # as on ARM, which the kernels do not serve
    return next((product.gain for product in machine.tile_products()), in_torch)


def modelled_training(trial: Trial, kind: str) -> float:
    device = ASSUMED[kind]
    fixed = trial.train.steps * trial.model.layers * device.block_seconds
    gains = kind == "cpu" and trial.train.precision == "bf16" and not emulates_bf16(trial)
    gain = bf16_gain() if gains else 1.0
    return fixed + cost.training_flops(trial) / (gain * device.flops)


@dataclass(frozen=True)
class Throughput:
    kind: str
    slowdown: float = 1.0  # measured time over modelled time
    source: str = ""
    # What bf16 gains is only a guess, so a precision's own times count first.
    by_precision: Mapping[str, float] = field(default_factory=dict)

    @property
    def basis(self) -> str:
        return self.source or f"assuming {ASSUMED[self.kind].description}"

    def seconds(self, job: Job | BaselineJob, trained: int = 0) -> float:
        """On one core or one whole card, with `trained` steps already in a checkpoint."""
        if isinstance(job, BaselineJob):
            size = sum(e.prompts * (e.examples + 1) for e in job.evals)
            return size * job.task.d * 3e-6 if self.kind == "cpu" else 0.0
        left = (
            1 - cost.training_flops(job.trial, trained) / cost.training_flops(job.trial)
            if trained
            else 1
        )
        measuring = cost.evaluation_flops(job) + left * cost.history_flops(job)
        training = left * modelled_training(job.trial, self.kind)
        return self._slowdown_of(job) * training + self._measuring_seconds(job, measuring)

    def share_of_time(self, job: Job, share_of_work: float) -> float:
        """For a job that has done this share of its arithmetic, which goes slower in evaluation."""
        evaluation = cost.evaluation_flops(job)
        work = evaluation / cost.job_flops(job)
        time = self._measuring_seconds(job, evaluation) / self.seconds(job)
        if share_of_work <= 1 - work:
            return share_of_work * (1 - time) / (1 - work)
        return 1 - (1 - share_of_work) * time / work

    def _slowdown_of(self, job: Job) -> float:
        return self.by_precision.get(job.trial.train.precision, self.slowdown)

    def _measuring_seconds(self, job: Job, flops: float) -> float:
        slowdown = self._slowdown_of(job)
        if self.kind == "cpu" and self.by_precision:
            # Risks are measured in fp32, of whose speed a processor's bf16 times say little.
            slowdown = self.by_precision.get("fp32", 1.0)
        return slowdown * flops / ASSUMED[self.kind].flops


def _slowdown(timed: Iterable[tuple[Trial, float]], kind: str) -> float:
    trials, seconds = zip(*timed, strict=True)
    return float(sum(seconds) / sum(modelled_training(trial, kind) for trial in trials))


def remember(kind: str, timed: Iterable[tuple[Trial, float]]) -> None:
    """Keeps this machine's speed for folders that hold no trials yet."""
    (machine.cache_folder() / f"speed-{kind}.json").write_text(json.dumps(_slowdown(timed, kind)))


def _running_together(rows: Sequence[Mapping[str, Any]]) -> list[float]:
    """For each stored trial, the mean number of trials that were running, itself included."""
    ends = [row["finished"].timestamp() for row in rows]
    spans = [(end - row["seconds"], end) for row, end in zip(rows, ends, strict=True)]
    return [
        sum(max(0, min(end, until) - max(start, since)) for since, until in spans) / (end - start)
        for start, end in spans
    ]


def throughput(store: Store, kind: str, per_card: float = math.inf) -> Throughput:
    """This kind of device's speed, for a run that has at most `per_card` trials for each card."""
    device = f"cpu: {machine.processor_name()}" if kind == "cpu" else "cuda"
    names = store.names("trials")
    files = store.each(lambda name: gaps.readable(store, "trials", name), names[:MAX_TRIALS_READ])
    rows = [
        row
        for file in files
        for row in file.to_pylist()
        if row["device"].startswith(device) and row["train_seconds"] > MIN_MEASURED_SECONDS
    ]
    shares = [row["device_share"] for row in rows]
    if kind == "cuda":
        # A trial had more than it reserved if the card was not full. And fewer trials at once
        # need not be faster each, since small models wait for kernel launches.
        is_complete = len(names) <= MAX_TRIALS_READ
        together = _running_together(rows) if is_complete else [math.inf] * len(rows)
        shares = [max(s, 1 / min(n, per_card)) for s, n in zip(shares, together, strict=True)]
    timed = []
    for row, share in zip(rows, shares, strict=True):
        if not own_code(config := json.loads(row["config"])):
            with contextlib.suppress(ConfigError):  # a later version's trial cannot be costed
                timed.append((Trial.from_config(config), row["train_seconds"] * share))
    if timed:
        by_precision: dict[str, float] = {
            precision: _slowdown((t for t in timed if t[0].train.precision == precision), kind)
            for precision in {trial.train.precision for trial, _ in timed}
        }
        source = f"from the times of {len(timed)} stored trials"
        return Throughput(kind, _slowdown(timed, kind), source, by_precision)
    try:
        slowdown = float((machine.cache_path() / f"speed-{kind}.json").read_text())
        return Throughput(kind, slowdown, "from 'cotsweep bench' on this machine")
    except (OSError, ValueError):
        return Throughput(kind)


def wall_seconds(seconds: Iterable[float], slots: int) -> float:
    """For jobs that start longest first, each on the slot that is free soonest."""
    ends = [0.0] * max(1, slots)
    for length in sorted(seconds, reverse=True):
        heapq.heapreplace(ends, ends[0] + length)
    return max(ends)
