"""`cotsweep table`: a row for each config, with intervals over seeds."""

import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from cotsweep.engine.records import find_records, stale_note
from cotsweep.errors import InputError
from cotsweep.report import formats, tables
from cotsweep.report.selection import Selection
from cotsweep.store import Store
from cotsweep.store.overrides import as_list


def _runs(
    results: str | Path, names: Sequence[str], scale: str | None, overrides: Sequence[str]
) -> list[Selection]:
    store = Store(results).require()
    return [Selection(store, request) for request in find_records(store, names, scale, overrides)]


def _notes(runs: Sequence[Selection]) -> Iterator[str]:
    for run in runs:
        if stale := stale_note(run.store, run.request):
            yield stale
        if {owner for owner, _ in run.missing()} - run.diverged:
            command = run.request.command(run.store.files.label)
            yield f"some results of {run.request.sweep} are missing. Make them with: {command}"


def load_table(
    results: str | Path = "results",
    *,
    sweep: str | Path,
    scale: str | None = None,
    set: str | Sequence[str] | Mapping[str, object] | None = None,
    against: str | Mapping[str, object] | None = None,
    at: int | Sequence[int] = (),
    solved: float = tables.SOLVED,
) -> pd.DataFrame:
    """A row for each config and evaluation of a sweep: the frame that `cotsweep table` prints.

    Each number has `_low` and `_high` columns, its 95% interval over what `interval_over` names.
    `examples_needed` is infinite where a seed never gets to `solved`. `against`, such as
    "mode=icl", adds `_diff` columns: the row minus its `reference`, on the seeds that they share.
    """
    if len(reference := as_list(against or ())) > 1:
        raise InputError("against takes one field and its value, such as 'mode=icl'")
    runs = _runs(results, [str(sweep)], scale, as_list(set or ()))
    if set is not None and not set:  # as in `load`, an empty one picks the plain run
        runs = [run for run in runs if not run.request.overrides]
    if not runs:
        raise InputError(f"{sweep} has only been run with --set")
    for note in _notes(runs):
        warnings.warn(note, stacklevel=2)
    return tables.frame(runs, reference[0] if reference else None, pd.Series(at).tolist(), solved)


def table(
    names: Sequence[str],
    results: str,
    scale: str | None,
    overrides: Sequence[str],
    as_json: bool,
    against: str | None,
    at: Sequence[int],
    solved: float,
    style: str,
) -> int:
    runs = _runs(results, names, scale, overrides)
    print(formats.FORMATS["json" if as_json else style](tables.frame(runs, against, at, solved)))
    for note in _notes(runs):
        print(f"note: {note}", file=sys.stderr)
    return 0
