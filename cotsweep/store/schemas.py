"""The Parquet tables' fixed schemas. `docs/results.md` explains each column."""

from collections import UserDict
from typing import Any

from cotsweep.system.lazy import pa

FORMAT = 1
PACKED_FORMAT = 2  # a number of its own, or earlier releases would take the folder for empty
# A metric is further columns beside `risk` and `stderr`, so that every row is still a risk.
METRIC, METRIC_STDERR = "metric:", "stderr:"

_CURVE = [
    ("trial", "string"),
    ("eval", "string"),
    ("step", "int64"),
    ("predictor", "string"),
    ("probe", "string"),
    ("layer", "int32"),
    ("n", "int32"),
]
_RISK = [*_CURVE, ("risk", "float64"), ("stderr", "float64")]


class _Schemas(UserDict[str, Any]):
    """Makes each list of columns a `pa.Schema` on first use, so that importing needs no pyarrow."""

    def __getitem__(self, table: str) -> Any:
        if isinstance(columns := self.data[table], list):
            utc = pa.timestamp("ms", tz="UTC")
            self.data[table] = pa.schema((name, utc if t == "utc" else t) for name, t in columns)
        return self.data[table]


_COLUMNS = {
    "risks": _RISK,
    "history": [*_RISK, ("loss", "float64")],
    "unfinished": [*_RISK, ("loss", "float64"), ("trial_config", "string"), ("seconds", "float64")],
    "blocks": [*_CURVE, ("block", "int32"), ("risk", "float32")],
    "trials": [
        ("trial", "string"),
        ("config", "string"),
        ("code_version", "string"),
        ("libraries", "string"),
        ("device", "string"),
        ("device_share", "float64"),
        ("train_seconds", "float64"),
        ("seconds", "float64"),
        ("finished", "utc"),
    ],
    "tasks": [("trial", "string"), ("config", "string")],
    "evals": [("eval", "string"), ("config", "string")],
    "claims": [
        ("scale", "string"),
        ("set", "string"),
        ("claim", "int32"),
        *((name, "string") for name in ("statement", "verdict", "reason", "check")),
        *((name, "float64") for name in ("value", "low", "high")),
        ("comparison", "string"),
        ("threshold", "float64"),
        ("check_verdict", "string"),
    ],
    "attention": [
        ("trial", "string"),
        *((name, "int32") for name in ("block", "head", "layer", "source")),
        ("own_example", "bool"),
        ("weight", "float64"),
    ],
    "readouts": [
        ("trial", "string"),
        *((name, "int32") for name in ("depth", "source", "layer")),
        ("risk", "float64"),
        ("r2", "float64"),
    ],
}
SCHEMAS = _Schemas(_COLUMNS)
