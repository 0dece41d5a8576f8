"""What a worker tells its runner, and the runner passes on to the display and the trackers."""

from dataclasses import dataclass
from typing import Literal

# A job is paused where a search asked it to be, and stopped when the run is interrupted.
State = Literal[
    "waiting", "training", "evaluating", "done", "failed", "stopped", "paused", "pruned"
]
RUNNING = ("training", "evaluating")


@dataclass(frozen=True)
class Progress:
    job: str
    state: State
    step: int = 0
    loss: float | None = None
    share: float = 0.0  # of the job's work that is done
    cause: str = ""  # of a failure
    notes: tuple[str, ...] = ()  # warnings since the last report
    scalars: tuple[tuple[int, str, float], ...] = ()  # step, name and value, since the last report

    @property
    def ended(self) -> bool:
        return self.state not in ("waiting", *RUNNING)


@dataclass(frozen=True)
class Placement:
    """What a job may use."""

    threads: int = 1
    gpus: float = 0.0
    checkpoint_seconds: float = 30.0
    compile: bool = True  # whether a run on a GPU may be recorded or compiled
