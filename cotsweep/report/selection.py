"""The rows that one sweep asked for, and ways to pick among them, for figures and claims."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cotsweep.errors import InputError
from cotsweep.models.trial import INTERNAL
from cotsweep.store import Request, Store, health
from cotsweep.store.frames import Pair, stored_rows
from cotsweep.store.metrics import stored_metrics, with_metric
from cotsweep.sweep.names import SHAPE


class Mismatch(ValueError):
    """A sweep's trials are not those that a figure or a claim is about."""


def pick(
    frame: pd.DataFrame, where: dict[str, object] | None = None, **more: object
) -> pd.DataFrame:
    """The rows whose columns have these values, or one of a list of them. There must be some."""
    kept = np.arange(len(frame))  # the frame is wide, so it is copied only once
    for column, wanted in ((where or {}) | more).items():
        if column in frame:
            values = wanted if isinstance(wanted, list) else [wanted]
            kept = kept[frame[column].take(kept).isin(values).to_numpy(bool)]
        if column not in frame or not len(kept):
            raise Mismatch(f"no trial has {column} = {wanted}")
    return frame.take(kept)


def levels(frame: pd.DataFrame, column: str, count: int | None = None) -> list[Any]:
    """A column's distinct values, ascending; model sizes ascend by their number of weights."""
    if column == "model.size":
        weights = frame["model.layers"] * frame["model.width"] ** 2
        found = list(frame[column][weights.sort_values(kind="stable").index].dropna().unique())
    else:
        found = sorted(frame[column].dropna().unique().tolist()) if column in frame else []
    if count not in (None, len(found)):
        raise Mismatch(f"it needs {count} values of {column}, not {len(found)}")
    return [int(v) if isinstance(v, float) and v.is_integer() else v for v in found]


def along(frame: pd.DataFrame, column: str) -> pd.DataFrame:
    """The models that vary in `column` (layers, heads or width) and are usual in the other two."""
    models = frame.drop_duplicates("trial")
    return pick(frame, {other: models[other].mode()[0] for other in SHAPE if other != column})


def last_layer(frame: pd.DataFrame) -> pd.DataFrame:
    """Each predictor's rows for y, should it report on earlier layers too."""
    deepest = frame.groupby(["trial", "eval", "predictor"])["layer"].transform("max")
    return frame[frame["layer"] == deepest]


def shown_steps(frame: pd.DataFrame) -> pd.Series:
    """The X of each row's CoT-X: 1 for ICL, and the chain's depth for `cot_io`."""
    if frame["mode"].isin(["cot_i", INTERNAL]).any():
        raise Mismatch("it is about modes that output their steps, which cot_i does not")
    named = frame["mode"].replace("icl", "cot_1").str.removeprefix("cot_")
    return pd.to_numeric(named, errors="coerce").fillna(frame["task.depth"]).astype(int)


def titles(requests: Sequence[Request]) -> list[str]:
    """Each sweep's name, with its file or its record where another ran alike under that name."""

    def title(own: Request) -> str:
        alike = [r for r in requests if (r.sweep, r.scale) == (own.sweep, own.scale)]
        sources = [r.source for r in alike if r.has_set(own.overrides)]
        where = own.source if sources.count(own.source) == 1 else own.slug
        return own.sweep if len(sources) == 1 else f"{own.sweep} ({where})"

    return [title(request) for request in requests]


class Selection:
    """The stored rows of what one sweep asked for at one scale. Some may be missing."""

    def __init__(self, store: Store, request: Request, left_out: Collection[str] = ()) -> None:
        self.store, self.request, self.left_out = store, request, left_out
        self._tables: dict[str, pd.DataFrame] = {}

    def missing(self) -> list[Pair]:
        contents = self.store.contents()
        return [pair for pair in self.request.wanted() if not contents.has(*pair)]

    @functools.cached_property
    def stored(self) -> list[Pair]:
        missing = set(self.missing())
        return [p for p in self.request.wanted() if p not in missing and p[0] not in self.left_out]

    @functools.cached_property
    def diverged(self) -> set[str]:
        """The trials that finished with a risk that had blown up, or that failed by doing so."""
        trials, lacking = {t["id"] for t in self.request.models}, {o for o, _ in self.missing()}
        failures = self.store.notes("failures") if lacking else {}
        failed = {t for t, failure in failures.items() if failure["cause"].startswith("diverged")}
        return health.diverged(self.store, trials) | (failed & lacking & trials)

    @property
    def is_partial(self) -> bool:
        return not self.stored or len(self.stored) < len(self.request.wanted())

    @property
    def has_curves(self) -> bool:
        """Whether anything that the sweep is about is stored, beside its models' baselines."""
        asked = {trial["id"] for trial in self.request.models or self.request.trials}
        return any(owner in asked for owner, _ in self.stored)

    def without_diverged(self) -> "Selection":
        """A new selection, which has read no table yet."""
        return Selection(self.store, self.request, self.diverged)

    @property
    def search(self) -> dict[str, Any]:
        """The record of the sweep's search; empty if it has none."""
        return self.request.search or {}

    @property
    def searched(self) -> list[str]:
        """The fields that a search chose, in which the cells' winners differ."""
        return list(self.search.get("keys", ()))

    def _rows(self, table: str) -> pd.DataFrame:
        if table not in self._tables:
            owners = {owner for owner, _ in self.stored}
            trials = [t["id"] for t in self.request.models if t["id"] in owners]
            names = trials if table == "history" else map("-".join, self.stored)
            self._tables[table] = stored_rows(self.store, table, names)
        return self._tables[table]

    @property
    def tables_read(self) -> set[str]:
        """Which of "risks", "blocks" and "history" have been asked for so far."""
        return set(self._tables)

    @property
    def metrics(self) -> list[str]:
        """The names of those beside the risk."""
        return stored_metrics(self._rows("risks"))

    def metric(self, name: str, table: str = "risks") -> pd.DataFrame:
        """A metric's rows of "risks", "blocks" or "history", with `value` in place of `risk`."""
        try:
            return with_metric(self._rows(table), name)
        except InputError as error:
            raise Mismatch(str(error)) from None

    @functools.cached_property
    def risks(self) -> pd.DataFrame:
        return with_metric(self._rows("risks"), None)

    @functools.cached_property
    def blocks(self) -> pd.DataFrame:
        return with_metric(self._rows("blocks"), None)

    @functools.cached_property
    def history(self) -> pd.DataFrame:
        return with_metric(self._rows("history"), None)

    @functools.cached_property
    def models(self) -> pd.DataFrame:
        return pick(self.risks, predictor="model")
