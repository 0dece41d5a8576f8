"""A worker process of the local runner: pickled jobs on standard input, progress on its output."""

import contextlib
import logging
import os
import pickle
import queue
import signal
import sys
import threading

REPORT_SECONDS = 1.0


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

    threading.Thread(target=listen, daemon=True).start()
    from cotsweep.engine.runners.launch import run_packed  # slow, so after the signal handlers

    while not stop.is_set() and (message := inbox.get()):
        packed, results = pickle.loads(message)
        for progress in run_packed(packed, results, stop, REPORT_SECONDS):
            with contextlib.suppress(BrokenPipeError):
                reports.write(pickle.dumps(progress))
    sys.stderr.flush()
    os._exit(0)  # tearing torch down takes a second, and nothing is left to write


if __name__ == "__main__":
    main()
