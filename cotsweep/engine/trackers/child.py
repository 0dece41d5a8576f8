"""A tracker's process: pickled updates on standard input, and warnings on standard output."""

import contextlib
import importlib
import os
import pickle
import re
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Protocol

from cotsweep.engine.trackers.update import Update

RETRY_SECONDS = 15.0
SLOW_SECONDS = 60.0
MAX_WAITING = 1_000_000  # scalars; later ones are dropped


class Sink(Protocol):
    """What each tracker's module defines. It is given the local folder for any files."""

    def send(self, update: Update) -> None:
        """Adds to the trial's run, opening it if need be. If it raises, it is called again."""

    def close(self) -> None: ...


class Relay:
    """Holds each trial's unsent updates as one, so that a slow tracker gets larger batches."""

    def __init__(self, open_sink: Callable[[], Sink], warn: Callable[[str], None]) -> None:
        self.open_sink, self.warn = open_sink, warn
        self.sink: Sink | None = None
        self.waiting: dict[str, Update] = {}
        self.held = 0  # scalars
        self.sending_since: float | None = None
        self.changed, self.closed = threading.Condition(), threading.Event()

    def put(self, update: Update) -> None:
        since = self.sending_since
        if since is not None and time.monotonic() > since + SLOW_SECONDS:
            self.warn("does not answer; training goes on")
        with self.changed:
            if self.held >= MAX_WAITING:
                self.warn("is too far behind, so its curves will have gaps")
                update.scalars = []
            self.held += len(update.scalars)
            merged = self.waiting.setdefault(update.trial, update)
            if merged is not update:
                merged.state = update.state
                merged.scalars += update.scalars
            self.changed.notify()

    def close(self) -> None:
        with self.changed:
            self.closed.set()
            self.changed.notify()

    def run(self) -> bool:
        """Sends until it is closed, and returns whether everything was sent."""
        self.sending_since = time.monotonic()
        with contextlib.suppress(Exception):  # ready before the first report; an error comes again
            self.sink = self.open_sink()
        self.sending_since = None
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.waiting or self.closed.is_set())
                last, trials = self.closed.is_set(), list(self.waiting)
            sent = [self._send(trial) for trial in trials]
            if last:
                return all(sent)
            if not all(sent):
                self.closed.wait(RETRY_SECONDS)

    def _send(self, trial: str) -> bool:
        with self.changed:
            update = self.waiting.pop(trial)
            self.held -= len(update.scalars)
        self.sending_since = time.monotonic()
        try:
            self.sink = self.sink or self.open_sink()
            self.sink.send(update)
        except Exception as error:
            reason = re.sub(r"(?<=://)\S*@", "", " ".join(str(error).split()))  # no password
            self.warn(f"fails; training goes on ({type(error).__name__}: {reason[:300]})")
            with self.changed:
                self.held += len(update.scalars)
                if newer := self.waiting.get(trial):
                    newer.scalars[:0] = update.scalars
                else:
                    self.waiting[trial] = update
            return False
        finally:
            self.sending_since = None
        return True


def _listen(source: IO[bytes], relay: Relay, exit_seconds: float) -> None:
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            relay.put(pickle.load(source))
    relay.close()
    time.sleep(exit_seconds)
    os._exit(1)  # the driver may have been killed, and then nobody else ends a hung process


def main(module: str, folder: str, exit_seconds: str) -> None:
    source, out = os.fdopen(os.dup(0), "rb"), os.dup(1)
    for stream in (0, 1):  # a library must neither prompt nor print among the messages
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    warned: set[str] = set()

    def warn(text: str) -> None:
        if (kind := text.partition(":")[0]) not in warned:  # the details differ for each trial
            warned.add(kind)
            with contextlib.suppress(BrokenPipeError):
                os.write(out, f"{text}\n".encode(errors="replace"))

    def open_sink() -> Sink:
        return importlib.import_module(module).Sink(Path(folder))

    relay = Relay(open_sink, warn)
    threading.Thread(target=_listen, args=(source, relay, float(exit_seconds)), daemon=True).start()
    sent = relay.run()
    if relay.sink:
        relay.sink.close()
    os._exit(0 if sent else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
