"""What a worker tells its runner, and the runner tells the display."""

from dataclasses import dataclass
from typing import Literal

State = Literal["waiting", "training", "evaluating", "done", "failed", "stopped"]


@dataclass(frozen=True)
class Progress:
    job: str
    state: State
    step: int = 0
    loss: float | None = None
    share: float = 0.0  # of the job's work that is done
    cause: str = ""  # of a failure
    notes: tuple[str, ...] = ()  # warnings since the last report

    @property
    def ended(self) -> bool:
        return self.state in ("done", "failed", "stopped")


@dataclass(frozen=True)
class Placement:
    """What a job may use."""

    threads: int = 1
    gpus: float = 0.0
    checkpoint_seconds: float = 30.0
