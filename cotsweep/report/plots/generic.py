"""The figure of a sweep that names none: risk against n, split by whatever varies."""

import itertools
import textwrap
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from cotsweep.config.settings import EvalConfig
from cotsweep.report.fields import varying
from cotsweep.report.plots import draw as drawing
from cotsweep.report.plots.data import field_label, lines
from cotsweep.report.plots.style import COLORS, DASHES, MODE_COLORS
from cotsweep.report.selection import Selection, pick
from cotsweep.sweep.names import usual_values

MAX_PANELS, MAX_CURVES = 12, 20
TITLE_LETTERS = 48
TRUE_PROMPTS, USUAL = "true prompts", "the usual values"
REFERENCES = {"bayes": "Bayes limit", "ridge": "stepwise ridge"}


def _groups(
    frame: pd.DataFrame, columns: list[str], usual: dict[str, object]
) -> list[tuple[str, pd.DataFrame]]:
    def label(values: tuple[Any, ...]) -> str:
        named = ((c, v) for c, v in zip(columns, values, strict=True) if not pd.isna(v))
        text = ", ".join(field_label(c, v) for c, v in named if v != usual.get(c))
        return text or USUAL * bool(usual)

    if not columns:
        return [("", frame)]
    return [(label(values), rows) for values, rows in frame.groupby(columns, dropna=False)]


def _questions(frame: pd.DataFrame) -> pd.Series:
    """What each row's evaluation does to the prompts, in words."""
    named = {}
    for row in frame.drop_duplicates("eval").to_dict("records"):
        settings = EvalConfig(**{name: row[f"eval.{name}"] for name in EvalConfig.fields()})
        asked = [name for name in settings.identity if name not in EvalConfig().identity]
        labels = [field_label(name, row[f"eval.{name}"]) for name in asked]
        named[row["eval"]] = ", ".join(labels) or TRUE_PROMPTS
    return frame["eval"].map(named)


def _reference(letter: str, run: Selection, panel: pd.DataFrame) -> list[pd.DataFrame]:
    """The Bayes limit, or else ridge regression, where one such curve fits the whole panel."""
    owners = panel["trial"].map({trial["id"]: trial["baselines"] for trial in run.request.trials})
    rows = run.risks[run.risks["trial"].isin(owners) & run.risks["eval"].isin(panel["eval"])]
    rows = rows[rows["probe"] == "composed"]
    if panel.get("task.only_layer", pd.Series()).any() or rows["eval"].nunique() > 1:
        return []
    for predictor, label in REFERENCES.items():
        found = rows[rows["predictor"] == predictor]
        if owners.nunique() == 1 and not found.empty:
            return [lines(letter, found, label, dash="dotted")]
    return []


def data(run: Selection) -> pd.DataFrame:
    composed = pick(run.risks, probe="composed")
    models = composed[composed["predictor"] == "model"]
    if models.empty:  # a sweep of baselines alone
        models = composed.assign(mode=composed["predictor"])
    models = models.assign(question=_questions(models))
    configs = models.drop_duplicates(["trial", "eval", "predictor"])
    plain = {f"eval.{name}" for name in EvalConfig().identity}
    columns = [c for c in varying(configs) if not c.startswith("eval.") or c in plain]
    columns = ["mode", *(c for c in columns if c != "mode")][configs["mode"].nunique() == 1 :]
    columns += ["question"] * ({*configs["question"]} != {TRUE_PROMPTS})
    # Colour goes to the mode or the first field, and a panel to each value of the rest.
    within = [column for column in columns[:1] if column != "question"]
    across = columns[len(within) :]
    commonest = usual_values({c: configs[c].tolist() for c in columns if "." in c})
    usual = {column: value for column, value in commonest.items() if not pd.isna(value)}
    while len(_groups(configs, across, usual)) > MAX_PANELS:
        within.append(across.pop())
    parts = []
    for letter, (title, panel) in zip("abcdefghijkl", _groups(models, across, usual), strict=False):
        looks = itertools.cycle(itertools.product(list(DASHES)[:2], COLORS))
        series = _reference(letter, run, panel) if run.request.models else []
        curves = _groups(panel, within, usual)
        by_mode = within[:1] in ([], ["mode"]) and len(curves) == panel["mode"].nunique()
        for (label, rows), (dash, color) in zip(curves, looks, strict=False):
            mode = rows["mode"].iloc[0]
            if by_mode and set(panel["mode"]) <= MODE_COLORS.keys():
                color = MODE_COLORS[mode]
            label = label or field_label("mode", mode)
            series.append(lines(letter, rows, label, color=color, dash=dash))
        parts += [part.assign(title=title) for part in series]
    return pd.concat(parts)


def draw(data: pd.DataFrame) -> Figure:
    """Where a panel has too many curves to tell apart, it shows those of the lowest mean risk."""
    means = data.groupby(["panel", "series"])["risk"].mean()
    best = means.groupby("panel").rank(method="first") <= MAX_CURVES
    shown = data[pd.MultiIndex.from_frame(data[["panel", "series"]]).isin(best[best].index)]
    cut = "" if best.all() else f" (the best {MAX_CURVES} curves of a panel; the CSV has all)"
    columns = 2 if shown["panel"].nunique() == 4 else 3
    figure, axes = drawing.panels(shown, f"Composed risk{cut}", columns)
    for panel, title in shown.groupby("panel")["title"].first().items():
        drawing.curves(axes[panel], shown, panel, title)
        axes[panel].set_ylim(top=1.05 * shown["high"].max())  # one scale, so that panels compare
        wrapped = textwrap.fill(axes[panel].get_title("left"), TITLE_LETTERS)
        axes[panel].set_title(wrapped, loc="left", size=9 if len(title) > 30 else None)
    return figure
