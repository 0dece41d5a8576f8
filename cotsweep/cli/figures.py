"""`cotsweep figures`: redraw from Parquet alone."""

import sys
from collections.abc import Sequence
from pathlib import Path

from cotsweep.cli.console import count
from cotsweep.engine.records import look_up, stale_note
from cotsweep.errors import InputError
from cotsweep.report.plots.render import render_all
from cotsweep.report.scripts import scripts_of
from cotsweep.report.selection import Selection
from cotsweep.store import Request, Store
from cotsweep.store.layout import BadFile
from cotsweep.system import bundled


def _gaps(store: Store, run: Selection) -> tuple[bool, str]:
    """Whether the sweep can be drawn, and what to say of the trials that it lacks."""
    request, missing = run.request, run.missing()
    if not missing:
        return True, ""
    lacking, failures = {owner for owner, _ in missing}, store.notes("failures")
    failed = lacking & {*failures}
    diverged = {owner for owner in failed if failures[owner]["cause"].startswith("diverged")}
    drawable = bool(failed) and any(trial["id"] not in lacking for trial in request.models)
    message = (
        f"{request.sweep} is {'drawn in part' if drawable else 'not drawn'}: it lacks "
        f"{count(len(missing), 'evaluation')} of {len(request.wanted())}."
    )
    if diverged:
        message += (
            f" {count(len(diverged), 'trial')} diverged, and would again with these settings."
        )
    if lacking - diverged:
        which = "the others" if diverged else "them"
        message += f" Make {which} with: {request.command(store.files.label)}"
    return drawable, message


def redraw(
    store: Store, requests: Sequence[Request], script: Path | None = None
) -> tuple[list[str], list[str]]:
    """The figures' paths, and a message for each sweep whose trials are missing or unreadable."""
    drawn, incomplete = [], []
    for request in requests:
        run = Selection(store, request)
        drawable, message = _gaps(store, run)
        if message:
            incomplete.append(message)
        if not drawable:
            continue
        try:
            names, note = render_all(run, script)
            notes = [note, stale_note(store, request)]
        except (BadFile, InputError) as error:
            incomplete.append(f"{request.sweep} is not drawn: {error}")
            continue
        for note in filter(None, notes):
            print(f"note: {note}")
        for name in names:
            drawn.append(store.files.describe(name))
            print(f"Figure: {drawn[-1]} (and .pdf, .csv)", flush=True)
    return drawn, incomplete


def _sweeps_of(script: Path, store: Store) -> list[str]:
    """What a script draws if no sweep is named: those whose figure it is."""
    figures = {r.slug: scripts_of(Selection(store, r)).figure for r in store.require().requests()}
    own = [f"{slug}.json" for slug, f in figures.items() if f and f.resolve() == script.resolve()]
    if not own and script.stem not in bundled.figure_names():
        raise InputError(f"name the sweeps for {script.name} to draw; none has it as its figure")
    return own or [script.stem]


def figures(
    names: Sequence[str],
    results: str,
    scale: str | None,
    overrides: Sequence[str],
    script: Path | None = None,
) -> int:
    store = Store(results)
    names = names or (_sweeps_of(script, store) if script else [])
    chosen, unknown = look_up(store, names, scale, overrides)
    chosen.sort(key=lambda request: bundled.natural_order(request.slug))
    _, incomplete = redraw(store, chosen, script)
    for message in unknown + incomplete:
        print(f"cotsweep: {message}", file=sys.stderr)
    return 2 if unknown or incomplete else 0
