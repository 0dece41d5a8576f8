"""How a job travels to a worker process and starts there, under either runner."""

import contextlib
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass

from cotsweep.engine.progress import Placement, Progress
from cotsweep.engine.runners.context import QueuedJob, thread_environment
from cotsweep.errors import InputError
from cotsweep.store import Store
from cotsweep.system import machine


@dataclass(frozen=True)
class PackedJob:
    """A job that stays pickled until its worker is ready, as unpickling runs the user's code."""

    id: str
    placement: Placement
    pickled: bytes
    sys_path: tuple[str, ...]  # the driver's, so that the user's code finds the same modules


def pack(queued: QueuedJob) -> PackedJob:
    sys_path = tuple(os.path.abspath(folder) for folder in sys.path)
    return PackedJob(queued.job.id, queued.placement, pickle.dumps(queued.job), sys_path)


def run_packed(
    packed: PackedJob, results: str, stop: threading.Event, seconds: float
) -> Iterator[Progress]:
    """Runs a job in this process, and yields its progress every `seconds` until it has ended."""
    return filter(None, turns(packed, results, stop, seconds))


def turns(
    packed: PackedJob, results: str, stop: threading.Event, seconds: float
) -> Iterator[Progress | None]:
    """As `run_packed`, with a None wherever another job could have a turn.

    Whatever is raised ends the job as failed: it would only be raised again in a new process.
    """
    try:
        sys.path[:] = dict.fromkeys([*packed.sys_path, *sys.path])
        os.environ.update(thread_environment(packed.placement.threads))  # before torch is imported
        if packed.placement.gpus and not machine.gpu_memory() and machine.gpu_problem():
            raise InputError(machine.gpu_problem())  # or the CPU would train, at a GPU's price
        job = pickle.loads(packed.pickled)
        from cotsweep.engine.worker import Attempt

        attempt, due = Attempt(job, results, packed.placement, stop), time.monotonic() + seconds
        while (progress := attempt.take_turn(due)) is None or not progress.ended:
            yield progress
            due = time.monotonic() + seconds if progress else due
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        with contextlib.suppress(OSError, InputError):
            Store(results).note_failure(packed.id, cause, _without_folders(error))
        progress = Progress(packed.id, "failed", cause=cause)
    yield progress


def _without_folders(error: BaseException) -> str:
    """The traceback with bare file names, since results folders get shared."""
    summary = traceback.TracebackException.from_exception(error)
    for frame in summary.stack:
        frame.filename = os.path.basename(frame.filename)
    return "".join(summary.format(chain=False))
