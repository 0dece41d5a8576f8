"""The numbers that figures plot, as one tidy shape: panel, series, x, risk, low, high.

With one seed, a band is the 95% interval over prompts. With several, it spans the seeds' curves.
"""

from typing import Any

import pandas as pd

from cotsweep.report.selection import Mismatch
from cotsweep.sweep.names import value_text

Z = 1.96
MODE_LABELS = {"icl": "ICL", "cot_i": "CoT-I", "cot_io": "CoT-I/O"}


def mode_label(mode: str) -> str:
    return MODE_LABELS.get(mode, mode.replace("cot_", "CoT-").replace("_", " "))


def varying(frame: pd.DataFrame) -> list[str]:
    """The config columns that take several values, seeds aside."""
    configs = frame.drop_duplicates(["trial", "eval"])
    names = [name for name in frame if name == "mode" or ("." in name and ".code" not in name)]
    found = [name for name in names if configs[name].nunique() > 1]
    shape = [name for name in found if name in ("model.layers", "model.heads", "model.width")]
    return [name for name in found if name not in (shape if len(shape) > 1 else ["model.size"])]


def lines(
    panel: str, frame: pd.DataFrame, series: str, x: str = "n", **look: object
) -> pd.DataFrame:
    """One series: risk against `x`, averaged over seeds. `look` may give a color and a dash."""
    if frame.duplicated(
        [x, "seed"] if "seed" in frame else x
    ).any():  # averaging unlike trials would plot a number that means nothing
        raise Mismatch(f"its curve '{series}' would mix several {', '.join(varying(frame))}")
    groups = frame.groupby(x)
    points = groups["risk"].agg(risk="mean", low="min", high="max", seeds="size")
    margin = (Z * groups["stderr"].first()).where(points["seeds"] == 1, 0)
    points["low"], points["high"] = (points["low"] - margin).clip(lower=0), points["high"] + margin
    look = {"color": "black", "dash": "solid"} | look
    labelled = points.rename_axis("x").reset_index().assign(panel=panel, series=series, **look)
    return labelled[["panel", "series", "x", "risk", "low", "high", "seeds", *look]]


def mean_over_n(blocks: pd.DataFrame) -> pd.DataFrame:
    """Each trial's mean risk over n from 1 to N. Its error comes from the blocks of prompts."""
    later = blocks[blocks["n"] > 0]
    by_block = later.groupby(["trial", "eval", "block"])["risk"].mean().astype(float)
    means = by_block.groupby(["trial", "eval"]).agg(risk="mean", stderr="sem").reset_index()
    return later.drop_duplicates(["trial", "eval"]).drop(columns="risk").merge(means)


def field_label(column: str, value: Any) -> str:
    if column == "mode":
        return mode_label(value)
    if column == "question" or column.endswith(".kind"):
        return str(value)
    whole = isinstance(value, float) and value.is_integer()
    return f"{column.rpartition('.')[2]} = {value_text(int(value) if whole else value)}"
