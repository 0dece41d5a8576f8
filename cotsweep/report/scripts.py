"""A sweep's own figure and claims. They are read from its files anew whenever they are needed."""

from pathlib import Path
from typing import NamedTuple

from cotsweep.errors import InputError
from cotsweep.report.selection import Selection
from cotsweep.store import origins
from cotsweep.sweep.parse import read_sweep


class Scripts(NamedTuple):
    figure: Path | None = None
    claims: tuple[Path, ...] = ()
    problem: str = ""  # why those that the sweep named cannot be had


def scripts_of(run: Selection) -> Scripts:
    request, files = run.request, run.store.files
    if not request.scripts:
        return Scripts()
    named = " and ".join(request.scripts)
    if (path := origins.locate(request, files)) is None or origins.came_with(request, path, files):
        return Scripts(
            problem=f"{named} did not run, since {Path(request.source).name} is not here"
        )
    try:
        file = read_sweep(path)
    except InputError as error:
        return Scripts(problem=f"{named} did not run: {error}")
    return Scripts(file.figure_script, tuple(file.claims))
