"""What a sweep does that its author may not expect. `plan` and `run` print these notes."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from cotsweep.models.trial import NO_MODEL
from cotsweep.sweep import grids
from cotsweep.sweep.document import Place
from cotsweep.sweep.grids import Grid
from cotsweep.sweep.jobs import Job
from cotsweep.sweep.names import value_text
from cotsweep.sweep.parse import Layer, SweepFile
from cotsweep.sweep.resolve import combine
from cotsweep.system import bundled
from cotsweep.tasks.base import flattened_step
from cotsweep.training import schedule


def _values(union: list[Grid], keys: Collection[str]) -> dict[str, dict[object, None]]:
    """The values that each key takes in any trial, in order."""
    found: dict[str, dict[object, None]] = {key: {} for key in keys}
    for grid in union:
        relevant = [
            a
            for a in grid
            if len(a.rows) == 1
            or any(k in found or k.endswith((".kind", ".widths")) for k in a.keys)
        ]
        for point in grids.points(relevant):
            for key in found.keys() & point.keys():
                found[key][point[key]] = None
    return found


def _places(layers: Sequence[Layer]) -> dict[str, Place]:
    """Where each key was last written."""
    return {
        key: axis.place
        for layer in layers
        for grid in (layer.fixed, *layer.grids, layer.seeds)
        for axis in grid
        for key in axis.keys
    }


def replaced_values(
    file: SweepFile, scale: str, overrides: Grid, searched: Collection[str]
) -> Iterator[str]:
    """A note for each of the user's own values that the scale, a pin or the search replaces."""
    home, overlay = bundled.folder("sweeps").resolve(), file.scales.get(scale, [])
    written, scaled = _places(file.layers), _places(overlay)
    pinned, overridden = (
        {k: a.place for a in grid for k in a.keys} for grid in (file.pins, overrides)
    )
    own = [k for k, place in written.items() if Path(place.source).resolve().parent != home]
    yield from (f"{written[key]}: the search replaces {key}" for key in own if key in searched)
    own = [key for key in own if key not in searched]
    if not own or not (overlay or pinned):
        return
    before = _values(combine(file.layers), own)
    after = _values(grids.with_fixed(combine(file.layers + overlay), file.pins), own)
    for key in own:
        if before[key].keys() - after[key].keys() and key not in overridden:
            old, new = (", ".join(map(value_text, values[key])) for values in (before, after))
            change = f"replaces {key} = {old}" + (f" by {new}" if new else "")
            if key in pinned:
                yield f"{written[key]}: the pin at {pinned[key]} {change}"
            elif key not in scaled or scaled[key].source != written[key].source:  # else it is meant
                yield f"{written[key]}: the scale '{scale}' {change}; 'pin:' would keep it"


def start_labels(jobs: Sequence[Job]) -> dict[str, dict[str, str]]:
    """Marks the trials whose backbone throws the tuned start away."""
    tuned = (j for j in jobs if j.trial.model.init == "tuned" and j.trial.mode != NO_MODEL)
    return {
        job.id: {"start": "read-ins"}
        for job in tuned
        if not job.trial.backbone.describe_module(job.trial.model).keeps_start
    }


def about(jobs: Sequence[Job]) -> Iterator[str]:
    """Notes on arms that start differently, and on curricula that ruin a task's labels."""
    untuned, kinds = start_labels(jobs), defaultdict(set)
    for job in jobs if untuned else ():
        if job.trial.model.init == "tuned":
            kinds[job.id in untuned].add(job.trial.backbone.kind)
    if len(kinds) == 2:
        yield (
            f"the tuned start goes to {', '.join(sorted(kinds[False]))}, but not to "
            f"{', '.join(sorted(kinds[True]))}; to compare fairly, pin model.init: gpt2"
        )
    growing = (j.trial for j in jobs if j.trial.task.source and j.trial.train.grow_dims)
    for task, trial in {trial.task: trial for trial in growing}.items():
        live = schedule.live_dims(trial, 0)
        if task.d <= 1000 and (step := flattened_step(task, live)) is not None:
            yield (
                f"train.grow_dims starts with {live} live coordinates of x, which makes step "
                f"{step} of the task '{task.kind}' constant; give the task input_curricula = False"
            )
