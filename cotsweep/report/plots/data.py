"""The numbers that figures plot, as one tidy shape: panel, series, x, risk, low, high.

With one seed, a band is the 95% interval over prompts. With several, it spans the seeds' curves.
"""

import pandas as pd

from cotsweep.models.trial import INTERNAL
from cotsweep.report.fields import plain_number, varying
from cotsweep.report.selection import Mismatch
from cotsweep.sweep.names import value_text

Z = 1.96
MODE_LABELS = {"icl": "ICL", "cot_i": "CoT-I", "cot_io": "CoT-I/O", INTERNAL: "CoT-internal (ours)"}


def mode_label(mode: str) -> str:
    return MODE_LABELS.get(mode, mode.replace("cot_", "CoT-").replace("_", " "))


def lines(
    panel: str, frame: pd.DataFrame, series: str, x: str = "n", **look: object
) -> pd.DataFrame:
    """One series: risk against `x`, averaged over seeds. `look` may give a color and a dash.

    A metric's `value` takes the place of the risk.
    """
    frame = frame if "risk" in frame else frame.rename(columns={"value": "risk"})
    # Averaging unlike trials would plot a number that means nothing.
    if frame.duplicated([x, "seed"] if "seed" in frame else x).any():
        raise Mismatch(f"its curve '{series}' would mix several {', '.join(varying(frame))}")
    groups = frame.groupby(x)
    points = groups["risk"].agg(risk="mean", low="min", high="max", seeds="size")
    margin = (Z * groups["stderr"].first()).where(points["seeds"] == 1, 0)
    points["low"], points["high"] = points["low"] - margin, points["high"] + margin
    if frame["risk"].min() >= 0:
        points["low"] = points["low"].clip(lower=0)
    look = {"color": "black", "dash": "solid"} | look
    if x == "n" and "train.examples" in frame and (frame["n"] > frame["train.examples"]).any():
        look["trained_to"] = frame["train.examples"].max()
    labelled = points.rename_axis("x").reset_index().assign(panel=panel, series=series, **look)
    return labelled[["panel", "series", "x", "risk", "low", "high", "seeds", *look]]


def mean_over_n(blocks: pd.DataFrame) -> pd.DataFrame:
    """Each curve's mean risk over n from 1 to N. Its error comes from the blocks of prompts."""
    later = blocks[(blocks["n"] > 0) | (blocks["eval.examples"] == 0)]
    curve = ["trial", "eval", "predictor", "probe", "layer"]
    by_block = later.groupby([*curve, "block"])["risk"].mean().astype(float)
    means = by_block.groupby(curve).agg(risk="mean", stderr="sem").reset_index()
    return later.drop_duplicates(curve).drop(columns="risk").merge(means)


def field_label(column: str, value: object) -> str:
    if column == "mode":
        return mode_label(str(value))
    if column == "question" or column.endswith(".kind"):
        return str(value)
    return f"{column.rpartition('.')[2]} = {value_text(plain_number(value))}"
