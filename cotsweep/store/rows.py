"""Curves as rows of the tables."""

from typing import Any

import numpy as np
import pyarrow as pa

from cotsweep.evaluation.curves import Curves
from cotsweep.store.schemas import SCHEMAS


def _table(name: str, parts: list[dict[str, Any]]) -> pa.Table:
    """Each part gives arrays of one length, and scalars that hold for all its rows."""
    schema = SCHEMAS[name]
    batches = [
        pa.record_batch(
            [
                pa.array(part[field.name], field.type)
                if isinstance(part[field.name], np.ndarray)
                else pa.repeat(pa.scalar(part[field.name], field.type), len(part["n"]))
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
        for key, c in curves.items()
    ]
    return _table(table, parts)


def block_rows(curves: Curves, **labels: Any) -> pa.Table:
    parts = []
    for key, curve in curves.items():
        block, n = np.indices(curve.sums.shape).reshape(2, -1)
        risk = curve.block_risks.ravel().astype(np.float32)
        parts.append({**labels, **key._asdict(), "n": n, "block": block, "risk": risk})
    return _table("blocks", parts)
