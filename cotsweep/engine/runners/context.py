"""What every runner is given, and how jobs are packed onto cores and cards."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from cotsweep.engine import cost
from cotsweep.engine.progress import Placement, Progress
from cotsweep.errors import InputError
from cotsweep.store import Store
from cotsweep.sweep.jobs import BaselineJob, Job
from cotsweep.system import machine

MAX_PER_GPU = 4  # small models are bound by kernel launches, so a few can share a card
MAX_CRASHES = 5


@dataclass(frozen=True)
class Limits:
    """The user's overrides; None leaves the choice to cotsweep."""

    cpus_per_trial: int = 1
    gpus_per_trial: float | None = None
    max_concurrent: int | None = None
    checkpoint_seconds: float = Placement.checkpoint_seconds
    compile: bool = True

    def __post_init__(self) -> None:
        gpus = self.gpus_per_trial
        if self.cpus_per_trial < 1 or (self.max_concurrent is not None and self.max_concurrent < 1):
            raise InputError("--cpus-per-trial and --max-concurrent must be at least 1")
        if gpus is not None and not (gpus == 0 or 0.01 <= gpus <= 1):
            raise InputError("--gpus-per-trial must be 0, or from 0.01 to 1: a trial uses one card")
        if not self.checkpoint_seconds >= 0:
            raise InputError("--checkpoint-seconds must not be negative")


@dataclass(frozen=True)
class Node:
    """A machine that is there, or that the autoscaler can add."""

    cpus: float
    gpus: float = 0
    gpu_bytes: float = 16e9  # assumed where a card's memory is not known


@dataclass(frozen=True)
class QueuedJob:
    job: Job | BaselineJob
    placement: Placement


@dataclass
class RunContext:
    """The jobs of one run, where their results go, and whom to tell of their progress."""

    jobs: Sequence[Job | BaselineJob]  # longest first
    store: Store
    limits: Limits
    report: Callable[[Progress], None]
    note: Callable[[str], None]
    stop: threading.Event = field(default_factory=threading.Event)
    crashes: dict[tuple[str, int], list[Callable[[], bool]]] = field(default_factory=dict)
    added: list[Job] = field(default_factory=list)  # by `report`, as a search goes on
    expects_more: Callable[[], bool] = lambda: False

    def take_added(self, nodes: Sequence[Node]) -> list[QueuedJob]:
        jobs, self.added = self.added, []
        return [QueuedJob(job, place(job, nodes, self.limits)) for job in jobs]

    def may_retry(self, job: str, reason: str, counts: Callable[[], bool] = lambda: True) -> bool:
        """Records that a job's process died, and fails the job if it keeps dying at one step.

        `counts` is asked at each later death whether this one is still the job's own fault.
        """
        if self.stop.is_set():
            return True
        step = next((saved.step for saved in self.store.checkpoints(job).newest_first()), 0)
        deaths = self.crashes.setdefault((job, step), [])
        deaths.append(counts)
        if (count := sum(still_counts() for still_counts in deaths)) < MAX_CRASHES:
            return True
        self.fail(
            job, f"its process died {count} times at step {step} ({reason}); is memory short?"
        )
        return False

    def fail(self, job: str, cause: str) -> None:
        """Stores and reports a failure that the job's worker could not."""
        self.store.note_failure(job, cause)
        self.report(Progress(job, "failed", cause=cause))

    def report_or_retry(self, queued: QueuedJob, progress: Progress) -> QueuedJob | None:
        """Passes on a worker's progress. Returns the job to queue if its card ran out of memory."""
        share = queued.placement.gpus
        out_of_memory = progress.state == "failed" and progress.cause.startswith("OutOfMemoryError")
        if not (out_of_memory and 0 < share < 1):
            self.report(progress)
            return None
        larger = min(2 * share, 1.0)
        note = f"a trial ran out of memory on {share:g} of a GPU, so it goes on with {larger:g}"
        self.report(replace(progress, state="waiting", cause="", notes=(*progress.notes, note)))
        return QueuedJob(queued.job, replace(queued.placement, gpus=larger))


def spoils_worker(progress: Progress) -> bool:
    """Whether the process must take no further job: one CUDA error breaks all its later calls."""
    return progress.state == "failed" and not progress.cause.startswith("diverged")


def gpu_share(job: Job, nodes: Sequence[Node], cpus: int = 1) -> float:
    """1, 1/2 or 1/4 of a card: few kinds of request, so that Ray can reuse their processes."""
    cards = [node for node in nodes if node.gpus]
    if not cards:
        return 0.0
    by_memory = min(node.gpu_bytes for node in cards) / cost.gpu_bytes(job.trial)
    by_cores = max(node.cpus / node.gpus for node in cards) / cpus
    return 0.5 ** int(math.log2(max(1, min(by_memory, by_cores, MAX_PER_GPU))))


def place(job: Job | BaselineJob, nodes: Sequence[Node], limits: Limits) -> Placement:
    """The cores and the share of a GPU that a job asks for."""
    gpus = limits.gpus_per_trial
    if isinstance(job, BaselineJob):
        gpus = 0.0
    elif gpus is None:
        gpus = gpu_share(job, nodes, limits.cpus_per_trial)
    return Placement(limits.cpus_per_trial, gpus, limits.checkpoint_seconds, limits.compile)


def capacity(placement: Placement, nodes: Sequence[Node]) -> int:
    """How many such jobs the nodes can run at once."""
    by_cpus = [node.cpus / placement.threads for node in nodes]
    by_gpus = [node.gpus / placement.gpus if placement.gpus else math.inf for node in nodes]
    return sum(map(int, map(min, by_cpus, by_gpus)))


def check_fits(placements: Sequence[Placement], nodes: Sequence[Node]) -> None:
    """Refuses a request that no node can meet, for which Ray would wait for ever."""
    for placement in set(placements):
        if not any(n.cpus >= placement.threads and n.gpus >= placement.gpus for n in nodes):
            offers = "; ".join(sorted({f"{n.cpus:g} CPUs and {n.gpus:g} GPUs" for n in nodes}))
            raise InputError(
                f"a trial asks for {placement.threads} CPUs and {placement.gpus:g} GPUs, which no "
                f"node can ever give (they have {offers}); lower --cpus-per-trial or "
                "--gpus-per-trial"
            )


def this_machine() -> Node:
    cards = machine.gpu_memory()
    return Node(machine.cores(), len(cards), min(cards, default=0))


def thread_environment(threads: int) -> dict[str, str]:
    """Holds a worker's numerical libraries and `torch.compile` to its share of the cores."""
    pools = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    return dict.fromkeys((*pools, "TORCHINDUCTOR_COMPILE_THREADS"), str(threads))
