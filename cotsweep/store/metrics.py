"""Metrics in frames. The files keep each in columns of its own, so that every row is a risk."""

from collections.abc import Sequence

import pandas as pd

from cotsweep.errors import InputError, suggestion
from cotsweep.store.schemas import METRIC, METRIC_STDERR

RISK = "risk"
Metrics = str | Sequence[str] | None


def stored_metrics(rows: pd.DataFrame) -> list[str]:
    """Those beside the risk."""
    return [column.removeprefix(METRIC) for column in rows if column.startswith(METRIC)]


def with_metric(rows: pd.DataFrame, metrics: Metrics) -> pd.DataFrame:
    """Rows of risks; or with `metrics`, a row for each, with `value` in place of `risk`."""
    plain = rows.drop(columns=[name for name in rows if name.startswith((METRIC, METRIC_STDERR))])
    if metrics is None:
        return plain.assign(metric=RISK)
    known, parts = [RISK, *stored_metrics(rows)], []
    for name in [metrics] if isinstance(metrics, str) else metrics:
        if name not in known:
            raise InputError(f"these results have no metric '{name}': {suggestion(name, known)}")
        stored = {"value": METRIC + name, "stderr": METRIC_STDERR + name}
        own = {column: rows[there] for column, there in stored.items() if there in rows}
        part = plain.rename(columns={"risk": "value"}).assign(metric=name, **own)
        parts.append(part[part["value"].notna()])
    return pd.concat(parts, ignore_index=True)
