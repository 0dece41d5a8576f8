"""Grids, and how a later one changes an earlier one.

Every value in a sweep lives on an axis: a fixed value is an axis with one row. A grid is a list
of axes, earliest written first, whose rows multiply. A sweep is a union of grids.
"""

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from cotsweep.config.registry import DEFAULT_KINDS
from cotsweep.sweep.document import Place

MAX_TRIALS = 100_000
# Two ways to say one thing: the later takes the place of the earlier.
RIVALS = {
    "task.widths": ("task.k", "task.depth"),
    "task.k": ("task.widths",),
    "task.depth": ("task.widths",),
}

Point = dict[str, Any]


@dataclass(frozen=True)
class Axis:
    keys: tuple[str, ...]
    rows: tuple[tuple[Any, ...], ...]
    place: Place
    swept: bool = True
    # Set for a scale's values: the task kind that its task fields were written for.
    for_kind: str | None = None

    def without(self, keys: Collection[str]) -> "list[Axis]":
        kept = [index for index, key in enumerate(self.keys) if key not in keys]
        if len(kept) == len(self.keys):
            return [self]
        rows = dict.fromkeys(tuple(row[index] for index in kept) for row in self.rows)
        keys = tuple(self.keys[index] for index in kept)
        return [replace(self, keys=keys, rows=tuple(rows))] if kept else []


Grid = list[Axis]


def swept_keys(grid: Grid) -> set[str]:
    return {key for axis in grid if axis.swept for key in axis.keys}


def _rivals(keys: Collection[str]) -> set[str]:
    return {*keys, *(rival for key in keys for rival in RIVALS.get(key, ()))}


def _without(grid: Grid, keys: Collection[str]) -> Grid:
    return [rest for axis in grid for rest in axis.without(keys)]


def _extended(grid: Grid, later: Grid) -> Grid:
    """A fixed value stays in place, to be overwritten in order; a swept one must not multiply."""
    keys = _rivals([key for axis in later for key in axis.keys])
    return [
        rest for axis in grid for rest in (axis.without(keys) if axis.swept else [axis])
    ] + later


def with_fixed(grids: list[Grid], fixed: Grid, spare_swept: bool = False) -> list[Grid]:
    """Later fixed values. A scale's leave the swept keys alone."""
    return [
        _extended(grid, _without(fixed, _rivals(swept_keys(grid))) if spare_swept else fixed)
        for grid in grids
    ]


def with_grids(grids: list[Grid], later: list[Grid]) -> list[Grid]:
    """Later axes replace those of the same name where they stand; new ones multiply everything."""
    anywhere = set().union(*map(swept_keys, grids))
    if len(grids) * len(later) > MAX_TRIALS:
        later[0][0].place.refuse(f"the grids multiply to over the limit of {MAX_TRIALS:,} trials")
    combined = []
    for grid in grids:
        here = swept_keys(grid)
        partners = [
            new for new in later if here & swept_keys(new) or not anywhere & swept_keys(new)
        ]
        for new in partners or later:
            fitting = [axis for axis in new if here & {*axis.keys} or not anywhere & {*axis.keys}]
            combined.append(_extended(grid, fitting))
    return combined if later else grids


def narrowed(grids: list[Grid], choice: Axis) -> list[Grid]:
    """`--set`: keeps the rows that have the chosen value, or where none has, puts it in."""

    def matching_rows(axis: Axis) -> Axis:
        shared = [key for key in axis.keys if key in choice.keys and axis.swept]
        wanted = {tuple(row[choice.keys.index(key)] for key in shared) for row in choice.rows}
        rows = (r for r in axis.rows if tuple(r[axis.keys.index(key)] for key in shared) in wanted)
        return replace(axis, rows=tuple(rows))

    kept = [[matching_rows(axis) for axis in grid] for grid in grids]
    kept = [grid for grid in kept if all(axis.rows for axis in grid)]
    offered = any(swept_keys(grid) & {*choice.keys} for grid in kept)
    return with_fixed(kept if offered else grids, [choice])


def check_size(grids: list[Grid]) -> None:
    count = sum(math.prod(len(axis.rows) for axis in grid) for grid in grids)
    if count > MAX_TRIALS:
        longest = max((axis for grid in grids for axis in grid), key=lambda axis: len(axis.rows))
        longest.place.refuse(f"the grid has {count:,} trials, over the limit of {MAX_TRIALS:,}")


def points(grid: Grid) -> Iterator[Point]:
    """The values of each combination. Changing a kind drops its section's fields before it."""
    choices = [[dict(zip(axis.keys, row, strict=True)) for row in axis.rows] for axis in grid]
    kinds = {f"{prefix}.kind": kind for prefix, kind in DEFAULT_KINDS.items()}
    plain = not any(key in (*kinds, "task.widths") for axis in grid for key in axis.keys)
    for combination in itertools.product(*choices):
        point: Point = dict(kinds)
        for axis, values in zip(grid, combination, strict=True):
            if not plain:
                if axis.for_kind not in (None, point["task.kind"]):
                    values = {k: v for k, v in values.items() if not k.startswith("task.")}
                for key in kinds:
                    if values.get(key, point[key]) != point[key]:
                        point = {k: v for k, v in point.items() if not k.startswith(key[:-4])}
                for rival in _rivals(values) - values.keys():
                    point.pop(rival, None)
            point.update(values)
        yield point


def matches(exclude: Grid, point: Point) -> bool:
    return all(tuple(point.get(key) for key in axis.keys) in axis.rows for axis in exclude)
