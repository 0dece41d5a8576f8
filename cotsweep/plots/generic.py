"""The figure of a sweep that names none: risk against n, split by whatever varies."""

import itertools

import pandas as pd
from matplotlib.figure import Figure

from cotsweep.plots import draw as drawing
from cotsweep.plots.data import field_label, lines, varying
from cotsweep.plots.style import COLORS, DASHES, MODE_COLORS
from cotsweep.selection import Selection, pick

MAX_PANELS, MAX_CURVES = 12, 20


def _groups(frame: pd.DataFrame, columns: list[str]) -> list[tuple[str, pd.DataFrame]]:
    if not columns:
        return [("", frame)]
    return [
        (
            ", ".join(
                field_label(c, v) for c, v in zip(columns, values, strict=True) if not pd.isna(v)
            ),
            rows,
        )
        for values, rows in frame.groupby(columns, dropna=False)
    ]


def data(run: Selection) -> pd.DataFrame:
    models = pick(run.models, probe="composed")
    configs = models.drop_duplicates(["trial", "eval"])
    columns = varying(configs)
    # Colour goes to a perturbation if there is one, or else to the mode or the first field.
    within = [c for c in columns if c.startswith("eval.")][:1] or columns[:1]
    while len(_groups(configs, across := [c for c in columns if c not in within])) > MAX_PANELS:
        within.append(across[-1])
    baselines = {trial["id"]: trial["baselines"] for trial in run.request.trials}
    parts = []
    for letter, (title, panel) in zip("abcdefghijkl", _groups(models, across), strict=False):
        looks = itertools.cycle(itertools.product(list(DASHES)[:2], COLORS))
        series = []
        for (label, rows), (dash, color) in zip(_groups(panel, within), looks, strict=False):
            mode = rows["mode"].iloc[0]
            if within in ([], ["mode"]) and set(panel["mode"]) <= MODE_COLORS.keys():
                color = MODE_COLORS[mode]
            series.append(
                lines(letter, rows, label or field_label("mode", mode), color=color, dash=dash)
            )
        owners = panel["trial"].map(baselines).unique()
        limit = run.risks[run.risks["trial"].isin(owners) & run.risks["eval"].isin(panel["eval"])]
        limit = limit[(limit["predictor"] == "bayes") & (limit["probe"] == "composed")]
        whole_chain = (
            set(panel["layer"]) == set(limit["layer"])
            and not panel.get("task.only_layer", pd.Series()).any()
        )
        if whole_chain and not limit.empty and not limit["n"].duplicated().any():
            series.insert(0, lines(letter, limit, "Bayes limit", dash="dotted"))
        parts += [part.assign(title=title) for part in series]
    return pd.concat(parts)


def draw(data: pd.DataFrame) -> Figure:
    """Where a panel has too many curves to tell apart, it shows those of the lowest mean risk."""
    means = data.groupby(["panel", "series"])["risk"].mean()
    best = means.groupby("panel").rank(method="first") <= MAX_CURVES
    shown = data[pd.MultiIndex.from_frame(data[["panel", "series"]]).isin(best[best].index)]
    cut = "" if best.all() else f" (the best {MAX_CURVES} curves of a panel; the CSV has all)"
    figure, axes = drawing.panels(shown, f"Composed risk{cut}", columns=3)
    for panel, title in shown.groupby("panel")["title"].first().items():
        drawing.curves(axes[panel], shown, panel, title)
        axes[panel].set_title(
            axes[panel].get_title("left"), loc="left", size=9 if len(title) > 30 else None
        )
    return figure
