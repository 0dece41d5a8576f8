"""`cotsweep table`: a row for each config, with intervals over seeds."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from cotsweep.errors import InputError
from cotsweep.report import formats, tables
from cotsweep.report.selection import Selection
from cotsweep.store import Store
from cotsweep.store.frames import find_requests
from cotsweep.sweep.names import value_text


def _runs(
    results: str | Path, names: Sequence[str], scale: str | None, overrides: Sequence[str]
) -> list[Selection]:
    store = Store(results)
    found = [r for name in names for r in find_requests(store, Path(name).stem, scale)]
    return [Selection(store, r) for r in found if list(overrides) in ([], r.overrides)]


def _settings(given: str | Sequence[str] | Mapping[str, object] | None) -> list[str]:
    if isinstance(given, Mapping):
        return [f"{key}={value_text(value)}" for key, value in given.items()]
    return [given] if isinstance(given, str) else list(given or ())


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
    if len(reference := _settings(against)) > 1:
        raise InputError("against takes one field and its value, such as 'mode=icl'")
    runs = _runs(results, [str(sweep)], scale, _settings(set))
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
    for run in runs:
        if run.missing():
            command = run.request.command(run.store.files.label)
            print(f"note: some results are missing. Make them with: {command}", file=sys.stderr)
    return 0
