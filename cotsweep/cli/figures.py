"""`cotsweep figures`: redraw from Parquet alone."""

import sys
from collections.abc import Sequence
from pathlib import Path

from cotsweep.cli.console import count
from cotsweep.config.settings import AS_WRITTEN
from cotsweep.report.plots.render import render
from cotsweep.report.selection import Selection
from cotsweep.store import Request, Store
from cotsweep.sweep import member_names
from cotsweep.system import bundled


def redraw(store: Store, requests: Sequence[Request]) -> tuple[list[str], list[str]]:
    """The figures' paths, and a message for each figure whose trials are missing."""
    drawn, incomplete = [], []
    for request in requests:
        run = Selection(store, request)
        if missing := run.missing():
            incomplete.append(
                f"{request.sweep} is not drawn: it lacks {count(len(missing), 'evaluation')} of "
                f"{len(request.wanted())}. Make them with: {request.command(store.files.label)}"
            )
            continue
        name, note = render(run)
        drawn.append(store.files.describe(name))
        print(f"note: {note}\n" * bool(note) + f"Figure: {drawn[-1]} (and .pdf, .csv)", flush=True)
    return drawn, incomplete


def _members(name: str) -> list[str]:
    """`paper` stands for its sweeps, and a file's path for its name."""
    if name in bundled.sweep_names() or Path(name).is_file():
        return member_names(name)
    return [name]


def figures(names: Sequence[str], results: str, scale: str | None, overrides: Sequence[str]) -> int:
    store = Store(results)
    recorded = store.requests() if names else store.require().requests()
    recorded = [
        r for r in recorded if scale in (None, r.scale) and list(overrides) in ([], r.overrides)
    ]
    chosen, unknown = [] if names else recorded, []
    for name in dict.fromkeys(member for given in names for member in _members(given)):
        found = [r for r in recorded if r.sweep == name] or [
            r for r in recorded if r.figure == name
        ]
        chosen += found
        if not found:
            source = name if name in bundled.sweep_names() else f"{name}.yaml"
            wanted = Request(name, source, scale or AS_WRITTEN, list(overrides), None, 0.0, [])
            unknown.append(
                f"{name} has not been run. Run it with: {wanted.command(store.files.label)}"
            )
    if not chosen and not unknown:
        unknown.append(f"no sweep in '{store.files.label}' ran with that --scale and --set")
    _, incomplete = redraw(store, sorted(chosen, key=lambda r: bundled.natural_order(r.slug)))
    for message in unknown + incomplete:
        print(f"cotsweep: {message}", file=sys.stderr)
    return 2 if unknown or incomplete else 0
