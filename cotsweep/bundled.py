"""The sweeps and figure scripts that ship with cotsweep, in a wheel or in a checkout."""

import functools
import re
from pathlib import Path

PACKAGE = Path(__file__).parent


def folder(name: str) -> Path:
    installed = PACKAGE / "_bundled" / name
    return installed if installed.is_dir() else PACKAGE.parent / name


def natural_order(name: str) -> list[str]:
    """A sort key that puts fig2 before fig10."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


@functools.cache
def sweep_names() -> list[str]:
    return sorted((path.stem for path in folder("sweeps").glob("*.yaml")), key=natural_order)


@functools.cache
def figure_names() -> list[str]:
    return sorted((path.stem for path in folder("analysis").glob("*.py")), key=natural_order)


def sweep_path(name: str) -> Path:
    return folder("sweeps") / f"{name}.yaml"


def hint(missing: str) -> str:
    """The end of a message about a sweep file that is not there."""
    if (stem := Path(missing).stem) in sweep_names():
        return f"; for the bundled sweep, write just '{stem}'"
    return f"; the bundled sweeps are {', '.join(sweep_names())}"
