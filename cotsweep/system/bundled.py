"""What ships with this cotsweep, in a wheel or in a checkout: sweeps, scripts and a version."""

import functools
import os
import re
import subprocess
from pathlib import Path

from cotsweep import __version__

PACKAGE = Path(__file__).parent.parent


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


@functools.cache
def code_version() -> str:
    """The release, with the commit when it runs from a checkout."""
    if shipped := os.environ.get("COTSWEEP_CODE_VERSION"):
        return shipped
    if not (PACKAGE.parent / ".git").exists():
        return __version__
    describe = ["git", "describe", "--always", "--dirty", "--abbrev=10"]
    try:
        answer = subprocess.run(describe, cwd=PACKAGE.parent, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return __version__
    return f"{__version__}+{answer.stdout.decode().strip()}"


def version_variable() -> dict[str, str]:
    """For a copy of this code on a cluster, which has no checkout to ask."""
    return {"COTSWEEP_CODE_VERSION": code_version()}
