"""The Parquet tables' fixed schemas. `docs/results.md` explains each column."""

import pyarrow as pa

FORMAT = 1

_CURVE = [
    ("trial", pa.string()),
    ("eval", pa.string()),
    ("step", pa.int64()),
    ("predictor", pa.string()),
    ("probe", pa.string()),
    ("layer", pa.int32()),
    ("n", pa.int32()),
]
_RISK = [*_CURVE, ("risk", pa.float64()), ("stderr", pa.float64())]

SCHEMAS = {
    "risks": pa.schema(_RISK),
    "history": pa.schema([*_RISK, ("loss", pa.float64())]),
    "blocks": pa.schema([*_CURVE, ("block", pa.int32()), ("risk", pa.float32())]),
    "trials": pa.schema(
        [
            ("trial", pa.string()),
            ("config", pa.string()),
            ("code_version", pa.string()),
            ("libraries", pa.string()),
            ("device", pa.string()),
            ("device_share", pa.float64()),
            ("train_seconds", pa.float64()),
            ("seconds", pa.float64()),
            ("finished", pa.timestamp("ms", tz="UTC")),
        ]
    ),
    "tasks": pa.schema([("trial", pa.string()), ("config", pa.string())]),
    "evals": pa.schema([("eval", pa.string()), ("config", pa.string())]),
}
