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
    "unfinished": pa.schema(
        [*_RISK, ("loss", pa.float64()), ("trial_config", pa.string()), ("seconds", pa.float64())]
    ),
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
    "claims": pa.schema(
        [
            ("scale", pa.string()),
            ("set", pa.string()),
            ("claim", pa.int32()),
            *((name, pa.string()) for name in ("statement", "verdict", "reason", "check")),
            *((name, pa.float64()) for name in ("value", "low", "high")),
            ("comparison", pa.string()),
            ("threshold", pa.float64()),
            ("check_verdict", pa.string()),
        ]
    ),
    "attention": pa.schema(
        [
            ("trial", pa.string()),
            *((name, pa.int32()) for name in ("block", "head", "layer", "source")),
            ("own_example", pa.bool_()),
            ("weight", pa.float64()),
        ]
    ),
    "readouts": pa.schema(
        [
            ("trial", pa.string()),
            *((name, pa.int32()) for name in ("depth", "source", "layer")),
            ("risk", pa.float64()),
            ("r2", pa.float64()),
        ]
    ),
}
