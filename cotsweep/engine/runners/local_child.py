"""A worker process of the local runner: pickled jobs on standard input, progress on its output."""

import contextlib
import logging
import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from cotsweep.engine.progress import Progress

REPORT_SECONDS = 1.0


def _on_a_stream(turns: Iterator[Progress | None], free: list[Any]) -> Iterator[Progress | None]:
    """Gives a job a CUDA stream to itself, so that the card can overlap it with the others."""
    import torch

    stream = free.pop() if free else torch.cuda.Stream()
    while True:
        with torch.cuda.stream(stream):
            progress = next(turns)
        if progress and progress.ended:
            break
        yield progress
    free.append(stream)
    yield progress


def take_turns(
    inbox: "queue.SimpleQueue[bytes | None]",
    stop: threading.Event,
    report: Callable[[Progress], object],
) -> None:
    """Works on each job that has arrived in turn, until `stop` is set and all have ended."""
    from cotsweep.engine.runners.launch import turns  # slow, so after the signal handlers

    running: list[Iterator[Progress | None]] = []
    free_streams: list[Any] = []
    while running or not stop.is_set():
        if not (running and inbox.empty()) and (message := inbox.get()):
            packed, results, has_stream = pickle.loads(message)
            job = turns(packed, results, stop, REPORT_SECONDS)
            running.append(_on_a_stream(job, free_streams) if has_stream else job)
        for job in list(running):
            if progress := next(job):
                report(progress)
                if progress.ended:
                    running.remove(job)


def main() -> None:
    stop = threading.Event()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the runner decides what Ctrl-C means
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    reports = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # a print in a user's task must not land among the reports
    logging.getLogger("cotsweep").propagate = False
    inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def listen() -> None:
        # The end of input means stop, whether the runner closed it or died.
        with contextlib.suppress(EOFError), open(0, "rb", closefd=False) as source:
            while True:
                inbox.put(pickle.load(source))
        stop.set()
        inbox.put(None)

    def report(progress: Progress) -> None:
        with contextlib.suppress(BrokenPipeError):
            reports.write(pickle.dumps(progress))

    threading.Thread(target=listen, daemon=True).start()
    take_turns(inbox, stop, report)
    sys.stderr.flush()
    os._exit(0)  # tearing torch down takes a second, and nothing is left to write


if __name__ == "__main__":
    main()
