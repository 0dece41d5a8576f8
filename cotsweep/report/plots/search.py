"""The figure of a search: the metric against each field, against compute, and in training."""

import itertools
import math
import string
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from cotsweep.report.plots import draw as drawing
from cotsweep.report.plots.style import COLORS, MODE_COLORS
from cotsweep.sweep.names import value_text

Search = Mapping[str, Any]  # `Request.search`
COMPUTE, TRAINING = "seconds of training in the cell", "training step"
MARKERS = {"done": "o", "pruned": "v", "diverged": "x", "failed": "+", "winner": "*"}
GREY = "0.7"
COLUMNS = ["panel", "xlabel", "log", "metric", "series", "index", "trial", "state", "x", "score"]


def _finite(score: float | None) -> float:
    return score if score is not None and math.isfinite(score) else math.nan


def _points(search: Search) -> Iterator[dict[str, object]]:
    spent: dict[str, float] = {}
    best: dict[str, float] = {}
    for sample in (s for s in search["samples"] if s["state"] != "waiting"):
        cell, state = sample["cell"], "winner" if sample["winner"] else sample["state"]
        own = {"series": cell or "all", "index": sample["index"], "trial": sample["trial"]}
        own["state"] = state
        score = math.nan if state in ("diverged", "failed") else _finite(sample["score"])
        for key, value in sample["values"].items():
            x = value if type(value) in (int, float) else value_text(value)
            yield own | {"xlabel": key, "x": x, "score": score}
        # Every sample costs compute, but only one that was trained in full can be the best.
        spent[cell] = spent.get(cell, 0.0) + sample["seconds"]
        if sample["state"] == "done" and not math.isnan(score):
            best[cell] = min(score, best.get(cell, math.inf))
        yield own | {"xlabel": COMPUTE, "x": spent[cell], "score": best.get(cell, math.nan)}
        for step, value in sample["curve"]:
            yield own | {"xlabel": TRAINING, "x": step, "score": _finite(value)}


def data(search: Search) -> pd.DataFrame:
    """A row for each point. Against compute, `score` is the cell's best so far."""
    rows = pd.DataFrame(_points(search), columns=COLUMNS, dtype=object).astype({"score": float})
    labels = [x for x in (*search["keys"], COMPUTE, TRAINING) if x in set(rows["xlabel"])]
    letters = (a + b for a in ["", *string.ascii_lowercase] for b in string.ascii_lowercase)
    rows["panel"] = rows["xlabel"].map(dict(zip(labels, letters, strict=False)))
    rows = rows.assign(log=rows["xlabel"].isin(search["log"]), metric=search["metric"])
    return rows.sort_values("panel", kind="stable", ignore_index=True)


def caption(search: Search) -> str:
    states = Counter(sample["state"] for sample in search["samples"])
    tally = ", ".join(f"{count} {state}" for state, count in states.items()) or "none yet"
    return (
        f"Samples: {tally}. Scores are on the search's own prompts, and a winner's is flattered by "
        "having been picked. A pruned sample's is from where it stopped. Samples with no score "
        "lie on the top edge."
    )


def _against_field(axes: Axes, rows: pd.DataFrame, colors: Mapping[str, str]) -> None:
    if any(isinstance(x, str) for x in rows["x"]):
        names = sorted({*map(str, rows["x"])})
        rows = rows.assign(x=[names.index(str(x)) for x in rows["x"]])
        axes.set_xticks(range(len(names)), names)
        axes.set_xlim(-0.5, len(names) - 0.5)
    elif rows["log"].iloc[0]:
        axes.set_xscale("log")
    for (cell, state), own in rows.groupby(["series", "state"], sort=False):
        look: dict[str, Any] = {"color": colors[cell], "marker": MARKERS[state], "linestyle": ""}
        if state == "pruned":
            look |= {"markerfacecolor": "none", "markeredgewidth": 0.8}
        if state == "winner":
            look |= {
                "markersize": 13,
                "markeredgecolor": "black",
                "markeredgewidth": 0.6,
                "zorder": 4,
            }
        scored, rest = own[own["score"].notna()], own[own["score"].isna()]
        axes.plot(scored["x"].astype(float), scored["score"], **look)
        if len(rest):
            edge: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
            axes.plot(rest["x"].astype(float), [1] * len(rest), **look, **edge)
    for state in (state for state in MARKERS if state in set(rows["state"])):
        face = "none" if state == "pruned" else "0.3"
        axes.plot([], [], MARKERS[state], color="0.3", markerfacecolor=face, label=state)


def _best_so_far(axes: Axes, rows: pd.DataFrame, colors: Mapping[str, str]) -> None:
    for cell, own in rows.groupby("series", sort=False):
        x = own["x"].astype(float)
        axes.step(x, own["score"], ".-", where="post", color=colors[cell], label=cell)
    axes.set_xlim(left=0)


def _training_curves(axes: Axes, rows: pd.DataFrame, colors: Mapping[str, str]) -> None:
    looks: dict[str, dict[str, Any]] = {
        "done": {"linewidth": 0.8, "alpha": 0.5},
        "pruned": {"linewidth": 0.8, "color": GREY, "zorder": 1, "marker": "v", "markevery": [-1]},
        "diverged": {"linewidth": 0.8, "linestyle": ":"},
        "failed": {"linewidth": 0.8, "linestyle": "--"},
        "winner": {"linewidth": 2.2, "zorder": 4},
    }
    for (cell, state, _), own in rows.groupby(["series", "state", "index"], sort=False):
        look: dict[str, Any] = {"color": colors[cell], "markersize": 3, **looks[state]}
        axes.plot(own["x"].astype(float), own["score"], **look)
    for state in (state for state in looks if state in set(rows["state"])):
        look = {"color": "0.3", "label": state, **looks[state], "markevery": None}
        axes.plot([], [], **look)


def _scale_scores(axes: Axes, scores: pd.Series) -> None:
    """Fits the axis to these scores alone, so that a diverged curve leaves by the top."""
    if pd.isna(low := scores.min()):
        return
    high = scores.max()
    if low > 0 and high > 10 * low:
        axes.set(yscale="log", ylim=(low / 1.3, high * 1.5))
    else:
        pad = 0.1 * (high - low or abs(high) or 1)
        axes.set_ylim(low - pad, high + pad)


def draw(data: pd.DataFrame) -> Figure:
    cells = list(data["series"].unique())
    by_mode = set(cells) <= MODE_COLORS.keys()
    colors = MODE_COLORS if by_mode else dict(zip(cells, itertools.cycle(COLORS)))
    metric, count = data["metric"].iloc[0].replace("_", " "), data["panel"].nunique()
    # `panels` leaves room for each panel's series, and most of these list states instead.
    legends = data.assign(series=data["series"].where(data["xlabel"] == COMPUTE, data["state"]))
    figure, panels = drawing.panels(
        legends, f"Search for the lowest {metric}", 2 if count == 4 else 3
    )
    special = {COMPUTE: ("best so far", _best_so_far), TRAINING: ("training", _training_curves)}
    for panel, rows in data.groupby("panel"):
        axes, xlabel = panels[panel], rows["xlabel"].iloc[0]
        title, plot = special.get(xlabel, (f"by {xlabel}", _against_field))
        plot(axes, rows, colors)
        _scale_scores(axes, rows["score"][(rows["state"] != "diverged") | (xlabel == COMPUTE)])
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() == "log":  # the default labels need math text, which is off
                low, high = axis.get_view_interval()
                steps = (1, 2, 5) if high < 200 * low else (1,)
                axis.set_major_locator(MaxNLocator(4) if high < 4 * low else LogLocator(subs=steps))
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("")
        drawing.label_axes(axes, panel, title, xlabel, metric)
    return figure
