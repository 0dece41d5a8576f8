"""Ties a sweep file to its records in a results folder."""

import json
import os
import time
from collections.abc import Sequence
from pathlib import Path

from cotsweep.config.settings import AS_WRITTEN
from cotsweep.engine.search.standings import standings_of, with_winners
from cotsweep.errors import InputError, suggestion
from cotsweep.models.trial import baseline_id
from cotsweep.store import Request, Store, origins
from cotsweep.sweep import Sweep, load_sweeps, locate, member_names
from cotsweep.sweep.names import trial_names
from cotsweep.sweep.parse import read_sweep
from cotsweep.system import bundled


def _member_files(name: str | Path) -> list[Path]:
    file = read_sweep(locate(name))
    return [member.path for member in file.members or [file]]


def scale_last_run(store: Store, sources: Sequence[str | Path]) -> str | None:
    files = [file for source in sources for file in _member_files(source)]
    alike = [r for r in store.requests() if r.sweep in {file.stem for file in files}]
    own = [r for r in alike if any(origins.closeness(r, file, store.files) for file in files)]
    return next((record.scale for record in reversed(own or alike)), None)


def request_for(sweep: Sweep, store: Store) -> Request:
    names = trial_names([job.trial for job in sweep.jobs])
    trials = [
        {
            **sweep.labels.get(job.id, {}),
            "id": job.id,
            "name": name,
            "evals": [e.id for e in job.evals],
            "baselines": baseline_id(job.trial.task),
        }
        for job, name in zip(sweep.jobs, names, strict=True)
    ]
    # The paper's figures and claims are about final models on true prompts.
    unusual = any(e.perturbed or e.step for job in sweep.jobs for e in job.evals)
    figure = None if unusual else sweep.figure
    origin = origins.origin_of(sweep.path, sweep.reads, store.files)
    return Request(
        sweep=sweep.name,
        source=sweep.source,
        scale=sweep.scale,
        overrides=list(sweep.overrides),
        figure=figure,
        time=time.time(),
        trials=trials,
        search=sweep.search_record,
        origin=origin,
        scripts=[script.name for script in sweep.scripts],
        file=sweep.source if origin.place.startswith(origins.BUNDLED) else str(sweep.path),
    )


def _matching(
    records: Sequence[Request], scale: str | None, overrides: Sequence[str]
) -> list[Request]:
    # `run` takes any --scale for a file that defines none.
    found = [r for r in records if scale in (None, r.scale)] or [
        r
        for r in records
        if r.scale == AS_WRITTEN and r.origin and r.origin.hashes and not r.origin.has_scales
    ]
    return [record for record in found if not overrides or record.has_set(overrides)]


def _as_it_stands(
    store: Store,
    file: Path,
    records: Sequence[Request],
    scale: str | None,
    overrides: Sequence[str],
) -> list[Request]:
    """A file's runs, with the trials that it asks for now."""

    def afresh(scale: str, overrides: Sequence[str]) -> Request:
        (sweep,) = load_sweeps([file], scale, overrides)
        return store.placed(request_for(with_winners(sweep, standings_of(sweep, store)), store))

    own = [record for record in records if origins.closeness(record, file, store.files)]
    found = [
        r
        if r.origin and r.origin.hashes and not origins.edited(r, file)
        else afresh(r.scale, r.overrides)
        for r in _matching(own, scale, overrides)
    ]
    if not found:  # it was never run, but other files may have asked for all its trials
        contents, defined = store.contents(), read_sweep(file).scales
        scales = [scale] if scale else {r.scale for r in records} & {*defined} or [AS_WRITTEN]
        tried = (afresh(one, overrides) for one in sorted(scales))
        found = [r for r in tried if all(contents.has(*pair) for pair in r.wanted())]
    return list({record.slug: record for record in found}.values())


def _not_run(
    store: Store, name: str, alike: Sequence[Request], scale: str | None, overrides: Sequence[str]
) -> str:
    """`alike` are the name's records at other scales, or with other options."""
    files = [name, *(r.file for r in reversed(alike)), f"{name}.yaml", f"{name}.yml"]
    file = next((f for f in files if os.path.isfile(f) or f in bundled.sweep_names()), None)
    if file is None and not alike:
        known = dict.fromkeys([*(r.sweep for r in store.requests()), *bundled.sweep_names()])
        return f"{name} has not been run, and is no sweep file: {suggestion(name, known)}"
    if scale is None and alike and alike[-1].scale != AS_WRITTEN:
        scale = alike[-1].scale
    words = ["run", file or alike[-1].source, *(["--scale", scale] if scale else [])]
    words += [word for setting in overrides for word in ("--set", setting)]
    return f"{name} has not been run. Run it with: {store.command(*words)}"


def look_up(
    store: Store, names: Sequence[str], scale: str | None, overrides: Sequence[str]
) -> tuple[list[Request], list[str]]:
    """As `find_records`, but returns a message for each name that has no run, and raises none."""
    records = store.requests() if names else store.require().requests()
    if not names:
        found = _matching([r for r in records if scale in (None, r.scale)], scale, overrides)
        options = " with that --scale and --set" if scale or overrides else ""
        return found, [] if found else [f"no sweep in '{store.files.label}' ran{options}"]
    found, messages = [], []
    for given in names:
        path = Path(given).expanduser()
        is_file = os.path.isfile(path) and path.suffix != ".json"
        files = {str(file): file for file in _member_files(path)} if is_file else {}
        members = files or (member_names(given) if given in bundled.sweep_names() else [given])
        for name in members:
            alike = origins.named(records, name, store.files)
            if files:
                runs = _as_it_stands(store, files[name], records, scale, overrides)
            else:
                runs = _matching(alike, scale, overrides)
            found += runs
            if not runs:
                messages.append(_not_run(store, name, alike, scale, overrides))
    distinct = {(r.slug, r.file): r for r in found}
    return list(distinct.values()), list(dict.fromkeys(messages))


def find_records(
    store: Store, names: Sequence[str], scale: str | None, overrides: Sequence[str]
) -> list[Request]:
    """The runs that a command's words pick. A name that has none raises `InputError`.

    A name is a sweep's, a figure's or a record's, and no names mean every run. A file gives the
    trials that it asks for now, which need not be stored. No `scale` means every scale, and no
    `overrides` mean runs with any `--set`.
    """
    found, messages = look_up(store, names, scale, overrides)
    if messages:
        raise InputError("\n".join(messages))
    return found


def stored_records(store: Store, name: str) -> list[Request]:
    """The records of a sweep, a file or a list of sweeps, as they were stored."""
    path = bundled.sweep_path(name) if name in bundled.sweep_names() else Path(name).expanduser()
    names = [name]
    if os.path.isfile(path) and "sweeps" in origins.top_level(path):
        names = [str(file) for file in _member_files(path)]
    records = store.requests()
    return [r for one in names for r in origins.named(records, one, store.files, by_figure=False)]


def _code_files(file: Path, seen: frozenset[Path] = frozenset()) -> list[Path]:
    """The code that a sweep file and those it includes name."""
    keys = {} if file.resolve() in seen else origins.top_level(file)

    def listed(key: str) -> list[Path]:
        nodes = keys[key].items() if key in keys else []
        return [file.parent / Path(str(node.value)).expanduser() for node in nodes]

    included = (_code_files(other, seen | {file.resolve()}) for other in listed("include"))
    return [*listed("code"), *(code for found in included for code in found)]


def _edited_code(store: Store, request: Request, file: Path) -> list[Path]:
    """For a record without hashes: the trials' configs hold those of their code."""
    code = {origins.content_hash(path): path for path in _code_files(file)}
    used = set()
    for table in ("tasks", "trials") if code else ():
        rows = store.read_table(table, sorted(request.owners & {*store.names(table)}))
        for config in map(json.loads, rows["config"].to_pylist()):
            used |= {s["code"] for s in config.values() if isinstance(s, dict) and "code" in s}
    return [path for name, path in code.items() if name not in used] if used - {*code} else []


def stale_note(store: Store, request: Request) -> str:
    """Says which of a record's files were edited since it ran; empty if none, or none is here."""
    if (file := origins.locate(request, store.files)) is None:
        return ""
    changed = (
        origins.edited(request, file) if request.origin else _edited_code(store, request, file)
    )
    if not changed:
        return ""
    current = origins.located(request, store.files)
    return (
        f"{', '.join(path.name for path in changed)} changed after {request.sweep} was run, so "
        f"these are the earlier version's results. Update them with: "
        + current.command(store.files.label)
    )
