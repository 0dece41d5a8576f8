"""Which jobs have a live worker, going by their heartbeats."""

import os
import socket
import time

from cotsweep.store.folder import Store

STALE_SECONDS = 90.0  # a worker that has been silent this long is taken for dead


def _is_alive(host: str, pid: int, beat: float) -> bool:
    if host == socket.gethostname() and os.name == "posix":
        try:
            os.kill(pid, 0)  # signal 0 only asks whether the process exists
        except ProcessLookupError:
            return False
        except PermissionError:
            pass
    return time.time() < beat + STALE_SECONDS


def running(store: Store) -> set[str]:
    notes = store.notes("running").items()
    return {job for job, note in notes if _is_alive(note["host"], note["pid"], note["time"])}
