"""The record of a search: each sample's values and what became of it. Tune keeps none of this."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal

from cotsweep.store.folder import Store

SampleState = Literal["waiting", "done", "pruned", "diverged", "failed"]


@dataclass
class Sample:
    """It is stored before its trials start, and again after each decision about it."""

    index: int
    values: dict[str, Any]
    trials: list[str]  # one for each of the sweep's seeds
    state: SampleState = "waiting"
    rungs: list[float | None] = field(default_factory=list)  # its scores; None where it had none
    score: float | None = None  # final, or at the rung that stopped it
    steps: int = 0
    seconds: float = 0.0
    curve: list[tuple[int, float]] = field(default_factory=list)  # the score at each step measured


def read_samples(store: Store, cell: str) -> dict[int, Sample]:
    known = {one.name for one in dataclasses.fields(Sample)}
    notes = store.notes(f"searches/{cell}").values()
    samples = (Sample(**{key: note[key] for key in note.keys() & known}) for note in notes)
    return {sample.index: sample for sample in sorted(samples, key=lambda sample: sample.index)}


def write_sample(store: Store, cell: str, sample: Sample) -> None:
    store.write_json(f"searches/{cell}/{sample.index:05d}.json", dataclasses.asdict(sample))
