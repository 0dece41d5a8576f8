"""The sweep language: YAML files to jobs. `docs/sweeps.md` defines it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cotsweep.errors import InputError
from cotsweep.sweep import document, lengths, notes
from cotsweep.sweep.cells import Cell, cells_of
from cotsweep.sweep.grids import MAX_TRIALS, Grid
from cotsweep.sweep.jobs import Job
from cotsweep.sweep.names import SHAPE
from cotsweep.sweep.parse import SweepFile, read_overrides, read_sweep
from cotsweep.sweep.resolve import grid_points, merge, resolve, scale_in_effect
from cotsweep.sweep.space import SearchConfig, read_search
from cotsweep.system import bundled

__all__ = ["Sweep", "load_sweeps", "member_names", "merge"]


@dataclass(frozen=True)
class Sweep:
    name: str
    source: str  # how a command names it: never an absolute path
    scale: str
    overrides: tuple[str, ...]
    figure: str | None
    jobs: list[Job]
    path: Path = Path()
    reads: tuple[Path, ...] = ()  # the sweep files and the code that it is made of
    notes: tuple[str, ...] = ()  # what may surprise its author
    labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # to record, by trial
    cells: tuple[Cell, ...] = ()  # of a search. Its `jobs` are empty until the engine adds winners
    search_record: dict[str, Any] | None = None
    scripts: tuple[Path, ...] = ()  # its own figure and claims


def locate(name: str | Path) -> Path:
    if (path := Path(os.path.expanduser(name))).is_file():
        return path
    if str(name) in bundled.sweep_names():
        return bundled.sweep_path(str(name))
    problem = "is a folder, not a sweep file" if path.is_dir() else "does not exist"
    raise InputError(f"'{name}' {problem}{bundled.hint(str(name))}")


def member_names(name: str | Path) -> list[str]:
    """The sweeps that a file stands for: those under its `sweeps:`, or else itself."""
    file = read_sweep(locate(name))
    return [member.path.stem for member in file.members or [file]]


def _source(path: Path) -> str:
    if path.resolve().parent == bundled.folder("sweeps").resolve():
        return path.stem
    return path.name if path.is_absolute() else path.as_posix()


def _search(file: SweepFile, options: Sequence[str], fixed: Grid) -> SearchConfig | None:
    """The file's search after `--set search.KEY=VALUE`. A field that `--set` fixes leaves it."""
    nodes = dict(file.search)
    for option in options:
        key, _, value = option.strip().removeprefix("search.").partition("=")
        nodes[key.strip()] = document.parse(value, f"--set {option}", numbered=False)
    if not nodes:
        return None
    search, keys = read_search(nodes, file.keys), {key for axis in fixed for key in axis.keys}
    keys |= {"model.size"} if keys & {*SHAPE} else set()
    space = {key: domain for key, domain in search.space.items() if key not in keys}
    return replace(search, space=space) if space else None


def _resolved(file: SweepFile, scale: str, overrides: Sequence[str]) -> Sweep:
    of_search = [option for option in overrides if option.strip().startswith("search.")]
    of_length = [option for option in overrides if lengths.OPTION.fullmatch(option)]
    choices = read_overrides([o for o in overrides if o not in of_search + of_length], file.keys)
    jobs, cells = [], []
    if search := _search(file, of_search, choices):
        if of_length:
            raise InputError(
                f"--set {of_length[0]}: a search takes a number, as in train.steps=800"
            )
        cells = cells_of(file, search, [point for _, point in grid_points(file, scale, choices)])
    else:
        jobs = lengths.with_lengths(resolve(file, scale, choices), of_length)
    examples = [job for cell in cells for job in cell.jobs(cell.example)]
    replaced = notes.replaced_values(file, scale, choices, search.space if search else {})
    return Sweep(
        name=file.path.stem,
        source=_source(file.path),
        scale=scale,
        overrides=tuple(overrides),
        figure=file.figure,
        jobs=jobs,
        path=file.path,
        reads=tuple(file.reads),
        notes=(*replaced, *notes.about(jobs + examples)),
        labels=notes.start_labels(jobs),
        cells=tuple(cells),
        scripts=tuple(file.scripts),
    )


def load_sweeps(
    names: Sequence[str | Path],
    scale: str | None = None,
    overrides: Sequence[str] = (),
    default_scale: str = "paper",
) -> list[Sweep]:
    """Resolves each file, or each member of a `sweeps:` list, alone."""
    files = [read_sweep(locate(name)) for name in names]
    sweeps: dict[Path, Sweep] = {}
    for file in (member for named in files for member in named.members or [named]):
        if file.path.resolve() in sweeps:
            continue
        if any(sweep.name == file.path.stem for sweep in sweeps.values()):
            raise InputError(
                f"{file.path}: another sweep is also named '{file.path.stem}'; rename one"
            )
        used = scale_in_effect(file, scale or default_scale, chosen_by_user=scale is not None)
        sweeps[file.path.resolve()] = _resolved(file, used, overrides)
        if sum(len(sweep.jobs) for sweep in sweeps.values()) > MAX_TRIALS:
            raise InputError(
                f"{file.path}: the sweeps add up to over the limit of {MAX_TRIALS:,} trials"
            )
    return list(sweeps.values())
