"""Curves as rows of the tables."""

from typing import Any

import numpy as np
import pyarrow as pa

from cotsweep.evaluation.curves import Curves
from cotsweep.store.schemas import METRIC, METRIC_STDERR, SCHEMAS


def _table(name: str, parts: list[dict[str, Any]]) -> pa.Table:
    """Each part gives arrays of one length, and scalars that hold for all its rows."""
    schema = SCHEMAS[name]
    metrics = dict.fromkeys(key for part in parts for key in part if key not in schema.names)
    schema = pa.schema([*schema, *((key, schema.field("risk").type) for key in metrics)])
    batches = [
        pa.record_batch(
            [
                pa.array(part[field.name], field.type)
                if isinstance(part.get(field.name), np.ndarray)
                else pa.repeat(pa.scalar(part.get(field.name), field.type), len(part["n"]))
                for field in schema
            ],
            schema=schema,
        )
        for part in parts
    ]
    return pa.Table.from_batches(batches, schema).combine_chunks()


def risk_rows(table: str, curves: Curves, **labels: Any) -> pa.Table:
    parts = [
        {**labels, **key._asdict(), "n": np.arange(len(c.risk)), "risk": c.risk, "stderr": c.stderr}
        | {METRIC + name: metric.risk for name, metric in c.metrics.items()}
        | {METRIC_STDERR + name: metric.stderr for name, metric in c.metrics.items()}
        for key, c in curves.items()
    ]
    return _table(table, parts)


def block_rows(curves: Curves, **labels: Any) -> pa.Table:
    parts = []
    for key, curve in curves.items():
        block, n = np.indices(curve.sums.shape).reshape(2, -1)
        named = {"risk": curve} | {METRIC + name: metric for name, metric in curve.metrics.items()}
        values = {name: one.block_risks.ravel().astype(np.float32) for name, one in named.items()}
        parts.append({**labels, **key._asdict(), "n": n, "block": block, **values})
    return _table("blocks", parts)
