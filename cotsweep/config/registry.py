"""The parts that can be added by writing one class: tasks, backbones, probes, baselines, metrics.

A part is a subclass with a `kind`. Built-in ones are found in their folders, and a user's in the
files that a sweep names under `code`.
"""

import dataclasses
import difflib
import functools
import importlib
import inspect
import pkgutil
import re
import typing
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any, ClassVar, Literal

from cotsweep.config.section import Section
from cotsweep.config.source import Source
from cotsweep.errors import InputError

FOLDERS = {
    "task": "cotsweep.tasks",
    "backbone": "cotsweep.models.backbones",
    "probe": "cotsweep.evaluation.probes",
    "baseline": "cotsweep.evaluation.baselines",
    "metric": "cotsweep.evaluation.metrics",
}
DEFAULT_KINDS = {"task": "relu_mlp", "backbone": "gpt2"}  # of the parts that a trial chooses
MAY_BE_FIELDS = ("loss", "risk", "baselines")  # users' fields had these names before methods did
SCALARS = (int, float, bool, str)

Registry = Mapping[str, Mapping[str, Any]]  # for each prefix in FOLDERS, each kind's class


@typing.dataclass_transform(kw_only_default=True, frozen_default=True)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Part(Section):
    """A section that is chosen by its `kind`. A subclass's annotated attributes are its fields."""

    kind: ClassVar[str]
    source: ClassVar[Source | None] = None  # the user's file that defines it
    gives_way: ClassVar[bool] = False  # to a user's part of its kind, which may be the older one
    checks_defaults = True

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    @functools.cached_property
    def config(self) -> Mapping[str, Any]:
        code = {"code": self.source.hash} if self.source else {}
        return {"kind": self.kind, **super().config, **code}

    @functools.cached_property
    def identity(self) -> Mapping[str, Any]:
        return self.config if self.source else {"kind": self.kind, **super().identity}

    def explain(self, error: Exception) -> str:
        """An error that this part's code raised, in one line."""
        return self.source.explain(error) if self.source else f"{type(error).__name__}: {error}"

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle carries the user's file, so that any worker can run it."""
        values = {name: getattr(self, name) for name in self.fields()}
        return _unpickle, (self.source, self.prefix, self.kind, values)


def _unpickle(source: Source | None, prefix: str, kind: str, values: dict[str, object]) -> Part:
    return (kinds_in(source) if source else built_in())[prefix][kind](**values)


def _parts(module: ModuleType) -> Iterator[type[Part]]:
    for value in vars(module).values():
        if isinstance(value, type) and issubclass(value, Part) and "kind" in vars(value):
            yield value


@functools.cache
def built_in() -> Registry:
    """Imports every file of FOLDERS, so those files take torch from `system.lazy`."""
    registry: dict[str, dict[str, type[Part]]] = {prefix: {} for prefix in FOLDERS}
    for folder in FOLDERS.values():
        for file in pkgutil.iter_modules(importlib.import_module(folder).__path__):
            for part in _parts(importlib.import_module(f"{folder}.{file.name}")):
                registry[part.prefix][part.kind] = part
    return registry


@functools.cache
def kinds_in(source: Source) -> Registry:
    """Runs a user's file, and returns the parts that it defines."""
    registry: dict[str, dict[str, type[Part]]] = {prefix: {} for prefix in FOLDERS}
    for part in _parts(source.run()):
        where, taken = f"{source.name}: {part.__name__}", built_in()[part.prefix]
        if taken.get(part.kind) is part:
            continue  # imported, to derive from
        is_reserved = part.kind in taken and not taken[part.kind].gives_way
        if is_reserved or part.kind in registry[part.prefix]:
            raise InputError(f"{where}: the kind '{part.kind}' is taken")
        _check_fields(part, where)
        _check_methods(part, source, where)
        part.source = source
        registry[part.prefix][part.kind] = part
    if not any(registry.values()):
        raise InputError(
            f"{source.name} defines no cotsweep.Task, Backbone, Probe, Baseline or Metric "
            "with a `kind`"
        )
    return registry


def with_code(*sources: Source) -> Registry:
    """The built-in parts, and those of these files."""
    registries = [built_in(), *map(kinds_in, sources)]
    return {p: {k: part for r in registries for k, part in r[p].items()} for p in FOLDERS}


def _check_fields(part: type[Part], where: str) -> None:
    parent = typing.cast(type[Part], part.__mro__[1])
    for name, (kind, field) in part.fields().items():
        origin, options = typing.get_origin(kind), typing.get_args(kind)
        inherited = hasattr(parent, name) and name not in (*parent.fields(), *MAY_BE_FIELDS)
        if inherited or name in ("code", "hooks"):
            raise InputError(f"{where}: the name '{name}' is taken; rename that field")
        if field.default is dataclasses.MISSING:
            raise InputError(f"{where}: the field '{name}' needs a default")
        if origin is not Literal and (options[0] if origin is tuple else kind) not in SCALARS:
            raise InputError(
                f"{where}: the field '{name}' must be an int, float, bool, str, Literal or tuple"
            )


def _check_methods(part: type[Part], source: Source, where: str) -> None:
    """Refuses what seems meant for cotsweep to call, but would be ignored or cannot be called."""
    base = next(c for c in part.__mro__ if c.__module__.startswith("cotsweep."))
    known = [name for name in dir(base) if not name.startswith("_")]
    for name, value in vars(part).items():
        if name.startswith("_") or name in part.fields() or name == "kind":
            continue
        if inspect.isfunction(default := inspect.getattr_static(base, name, None)):
            wanted = list(inspect.signature(default).parameters)
            try:
                bound = isinstance(value, staticmethod | classmethod)
                inspect.signature(getattr(part, name)).bind(*wanted[1 if bound else 0 :])
            except TypeError:
                form = f"{name}({', '.join(wanted)})"
                raise InputError(
                    f"{where}: cotsweep calls {form}; match that, or rename it"
                ) from None
        elif name not in known and len(re.findall(rf"\b{name}\b", source.code)) == 1:
            for meant in difflib.get_close_matches(name, known, n=1, cutoff=0.72):
                raise InputError(
                    f"{where}: nothing uses '{name}'; did you mean '{meant}'? If not, use _{name}"
                )
