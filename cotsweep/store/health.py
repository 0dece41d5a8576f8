"""Finds the damaged, missing and foreign files of a results folder. It changes nothing."""

from __future__ import annotations

import dataclasses
import functools
import io
import json
import statistics
import tokenize
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from importlib.util import decode_source
from typing import Literal

from cotsweep.config.source import Source
from cotsweep.store import layout
from cotsweep.store.folder import Store
from cotsweep.store.layout import BadFile, Damaged, Foreign
from cotsweep.store.requests import Request
from cotsweep.system.lazy import pa

DIVERGED_RATIO = 10.0
OWNED = ("trials", "tasks", "risks", "blocks", "history")


@dataclass(frozen=True)
class Fault:
    path: str  # within the folder
    problem: Literal["damaged", "missing", "foreign"]
    owner: str = ""  # a trial or baseline id; none for evals/ and code/, which are shared
    evaluation: str = ""
    reason: str = ""
    needed_by: tuple[str, ...] = ()  # the owners that name a shared file

    def __str__(self) -> str:
        return f"{self.path} is {self.problem}" + (f": {self.reason}" if self.reason else "")


def _check_checkpoint(content: bytes) -> None:
    try:
        if zipfile.ZipFile(io.BytesIO(content)).testzip():
            raise Damaged("its checksums do not match")
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError):
        raise Damaged("it is cut short or corrupt") from None


def _check_code(path: str, content: bytes) -> None:
    try:
        matches = path == f"code/{Source(path, decode_source(content)).hash}.py"
    except (SyntaxError, ValueError, tokenize.TokenError):
        matches = False
    if not matches:
        raise Damaged("it is not the code that its name stands for")


def _named_by(path: str, rows: pa.Table) -> list[str]:
    """The files that must exist if this one does."""
    folder = path.partition("/")[0]
    if folder == "history":
        return [f"evals/{evaluation}.parquet" for evaluation in rows["eval"].unique().to_pylist()]
    if folder in ("trials", "tasks"):
        sections = json.loads(rows["config"][0].as_py()).values()
        return [f"code/{s['code']}.py" for s in sections if isinstance(s, dict) and "code" in s]
    return []


def examine(path: str, content: bytes) -> tuple[Fault | None, list[str]]:
    """What is wrong with one file, if anything, and the shared files that it names."""
    if not layout.belongs(path):
        return Fault(path, "foreign"), []
    try:
        if path.endswith(".parquet"):
            return None, _named_by(path, layout.parse_table(path, content))
        if path.endswith(".pt"):
            _check_checkpoint(content)
        elif path.endswith(".py"):
            _check_code(path, content)
        elif path.startswith("requests/"):
            Request.parse(path, content)
        else:
            layout.parse_note(path, content)
    except Foreign:
        return Fault(path, "foreign"), []
    except Damaged as error:
        return Fault(path, "damaged", *layout.ids_in(path), str(error)), []
    return None, []


def is_sound(store: Store, path: str) -> bool:
    return examine(path, store.files.read(path))[0] is None


def _companions(store: Store, paths: Collection[str]) -> Iterable[str]:
    """The files that were written before these, going by names alone."""
    finished = {layout.ids_in(p)[0] for p in paths if p.startswith(("trials/", "tasks/"))}
    evaluated, listed = set(), set(paths)
    # Blocks alone are what an interrupted removal leaves, and matter only to a sweep that asks.
    asked = functools.cache(lambda: {p for r in store.requests(quiet=True) for p in r.wanted()})
    for path in paths:
        folder, _, name = path.partition("/")
        owner, evaluation = layout.ids_in(path)
        if folder == "trials":
            yield f"history/{name}"
        alone = folder == "blocks" and owner in finished and f"risks/{name}" not in listed
        if folder == "risks" or (alone and (owner, evaluation) in asked()):
            evaluated.add(owner)
            yield from (f"risks/{name}", f"blocks/{name}", f"evals/{evaluation}.parquet")
    yield from (f"risks/{owner}-*.parquet" for owner in finished - evaluated)


def faults(store: Store, owners: Collection[str] | None = None) -> list[Fault]:
    """One fault for each bad file, in order of path.

    With `owners`, only their tables are read, with the evals and the code that they name.
    A finished owner with no risks at all has one fault, whose path holds a `*`.
    """
    folders = layout.FOLDERS if owners is None else OWNED
    listed = [path for folder in folders for path in store.paths(folder)]
    ours = [path for path in listed if layout.belongs(path)]
    found = {}
    if owners is None:
        found = {path: Fault(path, "foreign") for path in {*listed} - {*ours}}
    else:
        wanted = set(owners)
        ours = [path for path in ours if layout.ids_in(path)[0] in wanted]
    needed_by: dict[str, set[str]] = {}
    for path in ours:
        if path.startswith(("risks/", "blocks/")):
            owner, evaluation = layout.ids_in(path)
            needed_by.setdefault(f"evals/{evaluation}.parquet", set()).add(owner)

    def look_at(path: str) -> tuple[Fault | None, list[str]]:
        try:
            return examine(path, store.files.read(path))
        except FileNotFoundError:
            return None, []  # a worker has just removed it

    def look_for(path: str) -> Fault | None:
        try:
            return examine(path, store.files.read(path))[0]
        except FileNotFoundError:
            return Fault(path, "missing", *layout.ids_in(path))

    needed = set(_companions(store, ours))
    for path, (fault, named) in zip(ours, store.each(look_at, ours), strict=True):
        if fault:
            found[path] = fault
        needed.update(named)
        for shared in named:
            needed_by.setdefault(shared, set()).add(layout.ids_in(path)[0])
    for path in [path for path in needed if "*" in path]:
        needed.remove(path)
        found[path] = Fault(path, "missing", path.removeprefix("risks/")[:16])
    found |= {fault.path: fault for fault in store.each(look_for, needed - {*ours}) if fault}
    return [
        dataclasses.replace(found[path], needed_by=tuple(sorted(needed_by.get(path, ()))))
        for path in sorted(found)
    ]


def diverged(store: Store, trials: Iterable[str]) -> set[str]:
    """The finished trials whose mean composed risk ended over ten times as high as it began."""

    def has_diverged(trial: str) -> bool:
        try:
            rows = store.read_file("history", trial)
        except BadFile:
            return False  # `faults` names it
        by_step = defaultdict(list)  # without numpy, whose conversion would import pandas
        columns = (rows[name].to_pylist() for name in ("probe", "step", "risk"))
        for probe, step, risk in zip(*columns, strict=True):
            if probe == "composed":
                by_step[step].append(risk)
        if not by_step:
            return False
        first, last = (statistics.fmean(by_step[end(by_step)]) for end in (min, max))
        return not last <= DIVERGED_RATIO * first  # NaN too

    finished = sorted({*trials} & {*store.names("trials")})
    verdicts = store.each(has_diverged, finished)
    return {trial for trial, verdict in zip(finished, verdicts, strict=True) if verdict}
