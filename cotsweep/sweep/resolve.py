"""From a parsed file, a scale and overrides to checked jobs."""

import dataclasses
import functools
import json
from collections.abc import Iterable, Sequence
from typing import Any

from cotsweep.config.registry import Registry
from cotsweep.config.section import Section
from cotsweep.config.settings import AS_WRITTEN, TESTED_TASK
from cotsweep.config.source import Source
from cotsweep.errors import ConfigError, InputError, suggestion
from cotsweep.models.trial import Trial
from cotsweep.sweep import grids
from cotsweep.sweep.document import Place
from cotsweep.sweep.grids import Grid, Point
from cotsweep.sweep.jobs import Job
from cotsweep.sweep.keys import SECTIONS
from cotsweep.sweep.parse import Layer, SweepFile
from cotsweep.tasks.base import Task


def combine(layers: Iterable[Layer]) -> list[Grid]:
    union: list[Grid] = [[]]
    for layer in layers:
        union = grids.with_fixed(union, layer.fixed, spare_swept=layer.of_scale)
        union = grids.with_fixed(grids.with_grids(union, layer.grids), layer.seeds)
    return union


@functools.cache
def defaults_of(task: Any, backbone: Any) -> Point:
    sections = [task, backbone, *SECTIONS.values()]
    fields = {
        f"{s.prefix}.{name}": f.default for s in sections for name, (_, f) in s.fields().items()
    }
    return {"mode": Trial.mode, "seed": Trial.seed, **fields, **task.defaults}


def _classes(point: Point, kinds: Registry) -> tuple[Any, Any]:
    return kinds["task"][point["task.kind"]], kinds["backbone"][point["backbone.kind"]]


def _excluded(excludes: list[Grid], point: Point, kinds: Registry) -> bool:
    filled = defaults_of(*_classes(point, kinds)) | point if excludes else point
    return any(grids.matches(exclude, filled) for exclude in excludes)


def _check_excludes(layer: Layer, file: SweepFile) -> None:
    union = combine([*layer.within, layer])
    grids.check_size(union)
    for exclude in layer.excludes:
        points = (point for grid in union for point in grids.points(grid))
        if not any(_excluded([exclude], point, file.keys.kinds) for point in points):
            named = ", ".join(key for axis in exclude for key in axis.keys)
            exclude[0].place.refuse(
                f"this exclude matches nothing: no trial has these values of {named}"
            )


@functools.lru_cache(maxsize=4096)
def _section(kind: type[Section], values: tuple[tuple[str, Any], ...]) -> Any:
    for name, _ in values:
        if name not in kind.fields():
            hint = suggestion(name, kind.fields())
            message = (
                f"the {kind.prefix} '{getattr(kind, 'kind', '')}' has no field '{name}': {hint}"
            )
            raise ConfigError(message, f"{kind.prefix}.{name}", f"{kind.prefix}.kind")
    return kind(**dict(values))


def _task_changes(task: Task, changes: dict[str, Any]) -> tuple[str, ...]:
    """The fields in which the tested task differs, once it has settled."""
    if not changes:
        return ()
    try:
        fields = {name: task.config[name] for name in task.fields()} | changes
        kind: Any = type(task)
        tested = _section(kind, tuple(fields.items()))
    except ConfigError as error:
        raise ConfigError(f"eval.task: {error}", *(TESTED_TASK + n for n in changes)) from None
    differing = sorted(name for name in task.fields() if tested.config[name] != task.config[name])
    return tuple(f"{name}={json.dumps(tested.config[name])}" for name in differing)


def build_job(point: Point, kinds: Registry, code: tuple[Source, ...]) -> Job:
    task, backbone = _classes(point, kinds)
    given: dict[str, dict[str, Any]] = {
        prefix: {} for prefix in ("mode", "seed", *kinds, *SECTIONS)
    }
    for key, value in {**task.defaults, **point}.items():
        prefix, _, name = key.partition(".")
        given[prefix][name] = value
    del given["task"]["kind"], given["backbone"]["kind"]
    changed = [name for name in given["eval"] if name.startswith("task.")]
    changes = {name.removeprefix("task."): given["eval"].pop(name) for name in changed}

    def section(kind: Any) -> Any:
        return _section(kind, tuple(given[kind.prefix].items()))

    trial = Trial(
        mode=point.get("mode", Trial.mode),
        seed=point.get("seed", Trial.seed),
        task=section(task),
        model=section(SECTIONS["model"]),
        train=section(SECTIONS["train"]),
        backbone=section(backbone),
    )
    rated = trial.train.position_rate != 1 and "train.own_embeddings" not in point
    if rated and trial.backbone.describe_module(trial.model).own_embeddings:
        given["train"]["own_embeddings"] = True
        trial = dataclasses.replace(trial, train=section(SECTIONS["train"]))
    most = trial.train.examples
    given["eval"]["examples"] = given["eval"].get("examples") or most
    given["history"]["examples"] = min(given["history"].get("examples") or most, most)
    given["eval"]["code"] = tuple(source.hash for source in code)
    given["eval"]["task"] = _task_changes(trial.task, changes)
    for prefix in ("eval", "history"):
        given[prefix] |= {"pool": trial.train.pool, "pool_seed": trial.train.pool_seed}
    evaluation, history = section(SECTIONS["eval"]), section(SECTIONS["history"])
    return Job(trial=trial, evals=(evaluation,), history=history, code=code)


def _refuse(error: ConfigError, grid: Grid, point: Point, file: SweepFile) -> None:
    places = [axis.place for axis in grid if {*axis.keys} & {*error.keys}]
    swept = {key for axis in grid if len(axis.rows) > 1 for key in axis.keys}
    hint = ""
    if swept & {*error.keys}:
        values = defaults_of(*_classes(point, file.keys.kinds)) | point
        shown = {key: values[key] for key in error.keys if key in values}
        listed = {key: list(v) if isinstance(v, tuple) else v for key, v in shown.items()}
        combination = ", ".join(f"{key}: {value}" for key, value in listed.items())
        hint = f". To leave this combination out, add: exclude: [{{{combination}}}]"
    (places[-1] if places else Place(str(file.path))).refuse(f"{error}{hint}")


def scale_in_effect(file: SweepFile, scale: str, chosen_by_user: bool) -> str:
    if scale in file.scales:
        return scale
    if file.scales and chosen_by_user and scale not in ("paper", AS_WRITTEN):
        raise InputError(
            f"{file.path}: there is no scale '{scale}': {suggestion(scale, file.scales)}"
        )
    return AS_WRITTEN


def merge(jobs: Iterable[Job]) -> list[Job]:
    """Each trial once, with every evaluation and checkpoint that was asked of it."""
    merged: dict[str, Job] = {}
    for job in jobs:
        first = merged.setdefault(job.id, job)
        if first is not job and (new := [e for e in job.evals if e not in first.evals]):
            code = tuple(dict.fromkeys(first.code + job.code))
            merged[job.id] = dataclasses.replace(first, evals=(*first.evals, *new), code=code)
        if more := {*job.history.keep} - {*first.history.keep}:
            history = dataclasses.replace(first.history, keep=(*first.history.keep, *sorted(more)))
            merged[job.id] = dataclasses.replace(merged[job.id], history=history)
    return list(merged.values())


def grid_points(
    file: SweepFile, scale: str, overrides: Sequence[grids.Axis]
) -> list[tuple[Grid, Point]]:
    """The values of each combination that the sweep asks for, beside the grid that it is from."""
    layers = [*file.layers, *file.scales.get(scale, [])]
    union = grids.with_fixed(combine(layers), file.pins)
    for choice in overrides:
        union = grids.narrowed(union, choice)
    grids.check_size(union)
    for layer in layers:
        if layer.excludes:
            _check_excludes(layer, file)
    excludes = [exclude for layer in layers for exclude in layer.excludes]
    found = ((grid, point) for grid in union for point in grids.points(grid))
    kept = [pair for pair in found if not _excluded(excludes, pair[1], file.keys.kinds)]
    if not kept:
        excludes[0][0].place.refuse("'exclude' leaves no trials")
    return kept


def resolve(file: SweepFile, scale: str, overrides: Sequence[grids.Axis]) -> list[Job]:
    jobs, code = [], file.keys.measuring_code
    for grid, point in grid_points(file, scale, overrides):
        try:
            jobs.append(build_job(point, file.keys.kinds, code))
        except ConfigError as error:
            _refuse(error, grid, point, file)
    return merge(jobs)
