"""A run's progress: one live table on a terminal, and plain lines anywhere else."""

import contextlib
import dataclasses
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from cotsweep.cli.console import duration
from cotsweep.cli.plan import introduction, what_is_left
from cotsweep.engine import estimate
from cotsweep.engine.plan import RunPlan
from cotsweep.engine.progress import RUNNING, Progress, State
from cotsweep.sweep.jobs import BaselineJob, Job

LINE_SECONDS = 30.0
BAR = 20
FINISHED = ("done", "failed", "pruned")


def _shows_pace(seconds: float, gained: float) -> bool:
    """Whether a job has run long enough to time it: its first steps also compile and warm up."""
    return (seconds > 10 and gained >= 0.02) or (seconds > 300 and gained > 0)


class Display:
    """An `engine.execute.Observer` that prints."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self.seconds: dict[str, float] = {}  # expected, for each job
        self.trials: dict[str, Job] = {}
        self.throughput = estimate.Throughput("cpu")
        self.latest: dict[str, Progress] = {}
        self.undrawn: list[float] = []  # the expected seconds of a search's samples to come
        self.slots = 1
        self.began: dict[str, tuple[float, float]] = {}  # a job's first report: when, and its share
        self.timed: dict[str, tuple[float, float]] = {}  # seconds since then, and the share gained
        self.noted: set[str] = set()
        self.finished, self.last_line = 0, time.monotonic()
        self.lock = threading.Lock()  # the live table is drawn by another thread
        self.live: Any = None

    def say(self, text: str) -> None:
        if self.live:
            self.live.console.print(text, markup=False, highlight=False)
        else:
            print(text, flush=True)

    def note(self, text: str) -> None:
        if text not in self.noted:
            self.noted.add(text)
            self.say(f"note: {text}")

    def queued(self, job: Job | BaselineJob, name: str, seconds: float) -> None:
        with self.lock:
            if job.id not in self.latest:
                self.undrawn = self.undrawn[1:]
            elif self.latest[job.id].state in FINISHED:
                self.finished -= 1
            self.names[job.id], self.seconds[job.id] = name, seconds
            before = self.latest.get(job.id, Progress(job.id, "waiting"))
            self.latest[job.id] = dataclasses.replace(before, state="waiting")
            if isinstance(job, Job):
                self.trials[job.id] = job

    def report(self, progress: Progress) -> None:
        job, now = progress.job, time.monotonic()
        with self.lock:
            if progress.state == "waiting":
                progress = dataclasses.replace(
                    self.latest[job], state="waiting", notes=progress.notes
                )
                self.began.pop(job, None)
            elif trial := self.trials.get(job):
                # A share is of the whole trial, though a resumed one was queued with its rest.
                self.seconds[job] = self.throughput.seconds(trial)
                share = self.throughput.share_of_time(trial, progress.share)
                progress = dataclasses.replace(progress, share=share)
            if progress.state in RUNNING:
                when, share = self.began.setdefault(job, (now, progress.share))
                self.timed[job] = now - when, progress.share - share
            self.latest[job] = progress
        for text in progress.notes:
            self.note(text)
        if progress.state in FINISHED:
            self.finished += 1
            cause = f": {progress.cause}" if progress.cause else ""
            if cause or not self.live:
                tally = f"[{self.finished}/{len(self.latest) + len(self.undrawn)}]"
                self.say(f"{tally} {progress.state} {self.names[job]}{cause}")
        if not self.live and now > self.last_line + LINE_SECONDS:
            self.last_line = now
            rows, summary = self._snapshot()
            for name, state, share, step, loss, _ in rows:
                if state in RUNNING:
                    details = f", step {step}, loss {loss}" if loss else ""
                    self.say(f"  {name}: {state}, {share:.0%}{details}")
            self.say(f"  {summary}")

    def _snapshot(self) -> tuple[list[tuple[str, State, float, str, str, str]], str]:
        """A row for each job, and a line for the whole run."""
        with self.lock:
            latest, timed = dict(self.latest), dict(self.timed)
        expected = sum(self.seconds[job] * gained for job, (_, gained) in timed.items())
        spent = sum(seconds for seconds, _ in timed.values())
        furthest = max((gained for _, gained in timed.values()), default=0.0)
        pace = spent / expected if expected and _shows_pace(spent, furthest) else 1.0
        rows, remaining = [], [pace * seconds for seconds in self.undrawn]
        for job, progress in latest.items():
            seconds, gained = timed.get(job, (0.0, 0.0))
            whole = seconds / gained if _shows_pace(seconds, gained) else pace * self.seconds[job]
            has_work = not progress.ended or progress.state == "stopped"
            remaining.append(whole * (1 - progress.share) if has_work else 0)
            trial = self.trials.get(job)
            step = f"{progress.step:,}/{trial.trial.train.steps:,}" if trial else ""
            loss = "" if progress.loss is None else f"{progress.loss:.3f}"
            left = "" if progress.ended else duration(remaining[-1])
            rows.append((self.names[job], progress.state, progress.share, step, loss, left))
        running = sum(progress.state in RUNNING for progress in latest.values())
        left = duration(estimate.wall_seconds(remaining, running or self.slots))
        return (
            rows,
            f"{self.finished} of {len(latest) + len(self.undrawn)} finished, about {left} left",
        )

    def _table(self) -> Any:
        from rich.table import Table
        from rich.text import Text

        rows, summary = self._snapshot()
        room = max(3, (self.live.console.height if self.live else 24) - 6)
        if len(rows) > room:
            rank = {"training": 0, "evaluating": 0, "failed": 1, "waiting": 2}
            rows = sorted(rows, key=lambda row: rank.get(row[1], 3))[:room]
        table = Table(box=None, caption=summary, caption_justify="left", pad_edge=False)
        for heading in ("trial", "state", "progress", "step", "loss", "left"):
            table.add_column(heading, no_wrap=heading != "trial")
        bar = BAR if not self.live or self.live.console.width >= 100 else BAR // 2
        for name, state, share, *rest in rows:
            filled = ("━" * round(bar * share)).ljust(bar, "·")
            style = {"done": "green", "failed": "red", "waiting": "dim"}.get(state)
            table.add_row(Text(name), state, filled, *rest, style=style)
        return table

    @contextlib.contextmanager
    def watching(self, plan: RunPlan) -> Iterator[None]:
        self.slots = plan.slots
        self.undrawn = [(low + high) / 2 for low, high in zip(*plan.seconds_range, strict=True)]
        if self.undrawn:  # with nothing left, the stored trials' times need not be read
            self.throughput = plan.throughput
        self.say(f"{introduction(plan)}\n{what_is_left(plan)}")
        if not (self.undrawn and sys.stdout.isatty()):
            yield
            return
        from rich.live import Live

        with Live(get_renderable=self._table, refresh_per_second=1, transient=True) as self.live:
            try:
                yield
            finally:
                self.live = None
