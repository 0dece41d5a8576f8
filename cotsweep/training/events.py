"""What a `Trainer` tells its listeners, in the order that it happens."""

from collections.abc import Callable
from dataclasses import dataclass

from cotsweep.config.settings import EvalConfig
from cotsweep.evaluation.curves import Curves


@dataclass(frozen=True)
class Stepped:
    step: int  # in every event, the number of finished steps


@dataclass(frozen=True)
class LossRead:
    step: int
    loss: float  # smoothed over about 20 steps


@dataclass(frozen=True)
class RisksMeasured:
    step: int
    settings: EvalConfig
    curves: Curves
    loss: float | None  # the mean since the measurement before


@dataclass(frozen=True)
class Checkpointed:
    step: int
    state: dict[str, object]  # the trainer's `state_dict`


Event = Stepped | LossRead | RisksMeasured | Checkpointed
Listener = Callable[[Event], None]
