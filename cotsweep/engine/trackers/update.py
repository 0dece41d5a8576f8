"""What the driver tells a tracker about one trial."""

from dataclasses import dataclass, field

Scalar = tuple[int, str, float]  # step, name and value


@dataclass
class Update:
    trial: str  # the id, which names the run
    label: str  # the trial's name in its sweep
    config: dict[str, bool | int | float | str]  # by dotted key
    state: str  # "running", or how it ended: done, failed, stopped, paused or pruned
    scalars: list[Scalar] = field(default_factory=list)  # a step comes again after a kill

    @property
    def ended(self) -> bool:
        return self.state != "running"
