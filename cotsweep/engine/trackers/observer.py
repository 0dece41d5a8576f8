"""The driver's side of a tracker.

The library runs in a child process, since only a process can be abandoned when it hangs, and
since these libraries print, and wait for their servers at exit.
"""

import contextlib
import json
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from cotsweep.engine.plan import RunPlan
from cotsweep.engine.progress import Progress
from cotsweep.engine.trackers import child
from cotsweep.engine.trackers.update import Update
from cotsweep.sweep.jobs import BaselineJob, Job
from cotsweep.system import bundled

EXIT_SECONDS = 30.0  # that a tracker may take after the last trial


def _flat(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            plain = isinstance(value, int | float | str)
            flat[prefix + key] = value if plain else json.dumps(value, default=str)
    return flat


class Tracker:
    """An `engine.execute.Observer` that hands updates to the `Sink` of the module `sink`."""

    def __init__(self, name: str, sink: str, folder: Path, note: Callable[[str], None]) -> None:
        self.name, self.sink, self.folder, self.tell = name, sink, folder, note
        self.trials: dict[str, tuple[str, dict[str, Any]]] = {}  # label and config
        self.updates: queue.SimpleQueue[Update | None] = queue.SimpleQueue()
        self.warnings: queue.SimpleQueue[str] = queue.SimpleQueue()
        self.process: subprocess.Popen[bytes] | None = None

    @contextlib.contextmanager
    def watching(self, plan: RunPlan) -> Iterator[None]:
        try:
            yield
        finally:
            self._finish()

    def queued(self, job: Job | BaselineJob, name: str, seconds: float) -> None:
        if isinstance(job, Job):
            if not self.trials:
                self._start()
            self.trials[job.id] = name, _flat(job.trial.config)

    def report(self, progress: Progress) -> None:
        if self.process and progress.job in self.trials and (progress.scalars or progress.ended):
            state = progress.state if progress.ended else "running"
            label, config = self.trials[progress.job]
            self.updates.put(Update(progress.job, label, config, state, list(progress.scalars)))
        self._pass_on_warnings()

    def note(self, text: str) -> None:
        """The run's notes are for the display alone."""

    def _start(self) -> None:
        paths = filter(None, [str(bundled.PACKAGE.parent), os.environ.get("PYTHONPATH")])
        arguments = [self.sink, str(self.folder), str(EXIT_SECONDS)]
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", child.__name__, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
                start_new_session=True,  # after Ctrl-C it still has the last reports to send
            )
        except OSError as error:
            self.warnings.put(f"cannot start ({error}), so nothing is tracked")
            return
        threading.Thread(target=self._write, args=(self.process.stdin,), daemon=True).start()
        self.reader = threading.Thread(target=self._read, args=(self.process,), daemon=True)
        self.reader.start()

    def _write(self, pipe: IO[bytes]) -> None:
        while update := self.updates.get():
            with contextlib.suppress(OSError):  # `_read` tells of the process's death
                pipe.write(pickle.dumps(update))
                pipe.flush()
        with contextlib.suppress(OSError):
            pipe.close()

    def _read(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        with process.stdout as lines:
            for line in lines:
                self.warnings.put(line.decode(errors="replace").strip())
        if process.wait():
            self.warnings.put("ended before it had sent everything; the results folder is whole")

    def _finish(self) -> None:
        if self.process:
            self.updates.put(None)
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(EXIT_SECONDS)
            finally:
                self.process.kill()
            self.reader.join(2)
        self._pass_on_warnings()

    def _pass_on_warnings(self) -> None:
        """They wait for the driver's thread, because the display is not made for others."""
        while not self.warnings.empty():
            self.tell(f"{self.name} {self.warnings.get()}")
