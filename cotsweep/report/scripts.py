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
    path = Path(request.file) if request.file else origins.locate(request, files)
    if path is None:
        missing = f"{request.source} is not here; go to the folder that has it"
        return Scripts(problem=f"{named} did not run, since {missing}")
    if origins.came_with(request, path, files):
        foreign = f"{path.name} came with the results; read the code, and run that sweep"
        return Scripts(problem=f"{named} did not run, since {foreign}")
    try:
        file = read_sweep(path)
    except InputError as error:
        return Scripts(problem=f"{named} did not run: {error}")
    return Scripts(file.figure_script, tuple(file.claims))
