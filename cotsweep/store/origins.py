"""Ties records to sweep files, though files are edited and folders move. It runs no user's code."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Collection, Iterable, Sequence
from importlib.util import decode_source
from pathlib import Path
from tokenize import TokenError

from cotsweep.config.section import digest
from cotsweep.config.source import Source
from cotsweep.errors import InputError
from cotsweep.store import overrides
from cotsweep.store.files import Files
from cotsweep.store.requests import Origin, Request
from cotsweep.sweep import document
from cotsweep.system import bundled

BUNDLED, JOB = "bundled:", "job:"  # places that are the same on every machine


def _plain(node: document.Node) -> object:
    if isinstance(node.value, dict):
        return [[key, _plain(child)] for key, child in node.value.items()]
    return [*map(_plain, node.value)] if isinstance(node.value, list) else node.value


def content_hash(file: Path) -> str:
    """Of a sweep file or of code, without comments; empty if it cannot be read."""
    try:
        if file.suffix != ".py":
            with contextlib.suppress(InputError):
                return digest(_plain(document.read_file(file)))
        return Source(file.name, decode_source(file.read_bytes())).hash
    except (OSError, SyntaxError, ValueError, TokenError):
        return ""


def top_level(file: Path) -> dict[str, document.Node]:
    """A sweep file's keys; none if it is no such file."""
    try:
        return document.read_file(file).mapping("a sweep file")
    except InputError:
        return {}


def _is_bundled(file: Path) -> bool:
    return file.resolve().parent == bundled.folder("sweeps").resolve()


def _portable(file: Path, start: Path | None) -> str:
    """The way to a file from `start` or from ~; empty where that would spell its whole path."""
    if _is_bundled(file):
        return BUNDLED + file.stem
    file, home = Path(os.path.abspath(file)), Path.home()
    if start and (start := Path(os.path.abspath(start))).parts[:2] == file.parts[:2]:
        return Path(os.path.relpath(file, start)).as_posix()
    if len(home.parts) > 1 and file.is_relative_to(home):
        return f"~/{file.relative_to(home).as_posix()}"
    return ""


def _followed(path: str, start: Path) -> Path:
    if path.startswith(BUNDLED):
        return bundled.sweep_path(path.removeprefix(BUNDLED))
    return Path.home() / path[2:] if path.startswith("~/") else Path(os.path.normpath(start / path))


def _place(file: Path) -> str:
    if _is_bundled(file):
        return BUNDLED + file.stem
    parts = file.resolve().parts
    # Ray unpacks each job into a new folder, so only the path within that one lasts.
    if unpacked := [i for i, part in enumerate(parts) if part.startswith("_ray_pkg_")]:
        return JOB + "/".join(parts[unpacked[-1] + 1 :])
    return digest(parts)


def origin_of(file: Path, reads: Iterable[Path], files: Files) -> Origin:
    """Describes a sweep file, which is made of `reads`, for the folder `files`."""
    place, reads = _place(file), list(reads)
    path = _portable(
        file.parent.resolve() / file.name, Path(files.root) if files.is_local else None
    )
    hashes = {name: content_hash(read) for read in reads if (name := _portable(read, file.parent))}
    return Origin(
        place=place,
        folder=digest(files.root),
        path="" if place.startswith(JOB) else path,
        hashes=hashes,
        has_scales=any("scales" in top_level(read) for read in reads if read.suffix != ".py"),
    )


def locate(request: Request, files: Files) -> Path | None:
    """The record's sweep file, if it can be found from here."""
    origin, typed = request.origin, Path(request.source)
    if not (origin and origin.place) and request.source in bundled.sweep_names():
        return bundled.sweep_path(request.source)  # a record of the first release
    if origin is None:
        return typed if os.path.isfile(typed) else None
    stored = _followed(origin.path, Path(files.root)) if origin.path else typed
    if origin.place.startswith(BUNDLED):
        return stored if os.path.isfile(stored) else None
    found = [file for file in (stored, typed) if os.path.isfile(file)]
    unedited = [file for file in found if content_hash(file) == origin.hashes.get(file.name)]
    if origin.pulled:
        return next(iter(unedited), None)
    in_place = [file for file in found if _place(file) == origin.place]
    # A job's files have no stored path, and were sent from the working directory.
    likely = [stored] if stored in found and (origin.path or origin.place.startswith(JOB)) else []
    return next(iter([*in_place, *likely, *unedited]), None)


def came_with(request: Request, file: Path, files: Files) -> bool:
    """Whether a sweep file lies in the results folder and never ran there, so is a stranger's."""
    is_inside = files.is_local and file.resolve().is_relative_to(Path(files.root).resolve())
    return is_inside and not (request.origin and request.origin.place == _place(file))


def located(request: Request, files: Files) -> Request:
    """The record with its `file`, for commands that are to work from here."""
    if (file := locate(request, files)) is None:
        return request
    if _is_bundled(file):
        return dataclasses.replace(request, file=file.stem)
    if file.is_absolute() and file.is_relative_to(Path.cwd()):
        file = file.relative_to(Path.cwd())
    return dataclasses.replace(request, file=str(file))


def edited(request: Request, file: Path) -> list[Path]:
    """Those of the sweep's files that have changed or gone since the record was made."""
    hashes = request.origin.hashes if request.origin else {}
    reads = {_followed(name, file.parent): stored for name, stored in hashes.items()}
    return [read for read, stored in reads.items() if content_hash(read) != stored]


def closeness(record: Request, file: Path, files: Files) -> int:
    """How surely a record came from this file: 0 if it did not, and higher the surer."""
    if record.sweep != file.stem:
        return 0
    origin, found = record.origin, locate(record, files)
    if origin and not origin.pulled and origin.place == _place(file):
        return 3
    if found:
        return 2 if found.resolve() == file.resolve() else 0
    if origin is None:  # run from another directory, or by its absolute path
        typed = tuple(part for part in Path(record.source).parts if part != "..")
        return 1 if file.resolve().parts[-len(typed) :] == typed else 0
    # The folder has stayed and the file has gone, as a batch job's scratch directory does.
    gone = origin.path and origin.folder == digest(files.root) and not origin.pulled
    return 1 if gone and Path(record.source).resolve() == file.resolve() else 0


def _same_run(record: Request, new: Request) -> bool:
    if (record.sweep, record.scale) != (new.sweep, new.scale) or not record.has_set(new.overrides):
        return False
    if overrides.in_order(record.overrides) == overrides.in_order(new.overrides):
        return True
    # Other trials from an unedited file mean that the options' order matters to it.
    was_edited = record.origin and new.origin and record.origin.hashes != new.origin.hashes
    return bool(was_edited or record.asks_same(new))


def earlier_record(new: Request, records: Sequence[Request], files: Files) -> Request | None:
    """The record that `new` takes the place of: one of the same file, scale and `--set`."""
    name = new.file or new.source
    is_bundled = name in bundled.sweep_names() and not os.path.isfile(name)
    file = bundled.sweep_path(name) if is_bundled else Path(name)

    def rank(record: Request) -> float:
        if new.origin is None and record.source == new.source:
            return 1
        if sure := closeness(record, file, files):
            # Another version of cotsweep may have made a colleague's record of this very file.
            pulled = record.origin and record.origin.pulled
            return sure if not pulled or record.asks_same(new) else 0
        return 0.5 if record.asks_same(new) and not locate(record, files) else 0

    ranked = [(rank(record), record) for record in records if _same_run(record, new)]
    best, record = max(ranked, key=lambda pair: pair[0], default=(0, None))
    return record if best else None


def with_free_name(request: Request, taken: Collection[str]) -> Request:
    """Gives it a variant if its slug is taken, also on a disk that ignores case."""
    lowered = {slug.lower() for slug in taken}
    seed = request.origin.place if request.origin else request.source
    variants = itertools.chain(
        [request.variant], (digest([seed, n])[:4] for n in itertools.count())
    )
    renamed = (dataclasses.replace(request, variant=variant) for variant in variants)
    return next(one for one in renamed if one.slug.lower() not in lowered)


def named(
    records: Sequence[Request], name: str, files: Files, by_figure: bool = True
) -> list[Request]:
    """The records of a sweep's name, or else of a file, a record's name or a figure."""
    if found := [record for record in records if record.sweep == name]:
        return found
    if found := [record for record in records if name == f"{record.slug}.json"]:
        return found
    if os.path.isfile(file := Path(name).expanduser()):
        return [record for record in records if closeness(record, file, files)]
    return (
        [record for record in records if record.slug == name]
        or [record for record in records if record.source == name]
        or [record for record in records if by_figure and record.figure == name]
    )
