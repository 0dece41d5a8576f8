"""Draws the tidy frames of `plots.data`."""

import math
import textwrap
from collections.abc import Sequence

import pandas as pd
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cotsweep.report.plots.style import DASHES, N_LABEL, PANEL_INCHES, RISK_LABEL

# In inches. Margins are fixed because a layout engine would double the time to draw.
LEFT, RIGHT, TITLE, AXIS, LEGEND_ROW, HEADING, FOOT = 0.65, 0.15, 0.35, 0.5, 0.19, 0.35, 0.45
FOOT_ROW = 0.128


def _legend_columns(labels: Sequence[str]) -> int:
    columns = max(1, min(4, 50 // (max(map(len, labels)) + 7)))
    # A legend fills column by column, so three in two columns would read as first, third, second.
    return 1 if (len(labels), columns) == (3, 2) else columns


def panels(data: pd.DataFrame, title: str, columns: int = 4) -> tuple[Figure, dict[str, Axes]]:
    """An axes for each panel of the data, with room for its legend beneath."""
    names = sorted(data["panel"].unique(), key=lambda name: (len(name), name))
    marks = ["trained up to n = 100"] * data.get("trained_to", pd.Series()).nunique()
    labels = [[*group.unique(), *marks] for _, group in data.groupby("panel")["series"]]
    below = (
        AXIS + LEGEND_ROW * max(math.ceil(len(own) / _legend_columns(own)) for own in labels) + 0.1
    )
    columns = min(columns, len(names))
    cell_width, cell_height = PANEL_INCHES[0], TITLE + PANEL_INCHES[1] - 0.6 + below
    cell_width *= 1.5 if len(names) == 1 else 1
    width = columns * cell_width
    height = HEADING + math.ceil(len(names) / columns) * cell_height + FOOT
    figure = Figure(figsize=(width, height))
    figure.suptitle(title, x=0.1 / width, y=1 - 0.1 / height, ha="left", weight="bold", size=11)
    axes = {}
    for index, name in enumerate(names):
        row, column = divmod(index, columns)
        left, bottom = (
            column * cell_width + LEFT,
            height - HEADING - (row + 1) * cell_height + below,
        )
        size = (cell_width - LEFT - RIGHT) / width, (cell_height - TITLE - below) / height
        axes[name] = figure.add_axes((left / width, bottom / height, *size))
    return figure, axes


def label_axes(axes: Axes, panel: str, title: str, xlabel: str, ylabel: str) -> None:
    """Adds a panel's title, its axes' labels and, beneath it, its legend."""
    axes.set_title(f"({panel}) {title}" if title else "", loc="left")
    axes.set(xlabel=xlabel, ylabel=ylabel)
    labels = axes.get_legend_handles_labels()[1]
    inches = axes.get_position().height * axes.figure.get_figheight()  # type: ignore[union-attr]
    axes.legend(
        loc="upper center",
        bbox_to_anchor=(0.46, -AXIS / inches + 0.02),
        ncols=_legend_columns(labels),
        fontsize=8.5,
        columnspacing=1.2,
    )


def curves(
    axes: Axes,
    data: pd.DataFrame,
    panel: str,
    title: str = "",
    xlabel: str = N_LABEL,
    ylabel: str = RISK_LABEL,
    **line: object,
) -> None:
    """Draws each series of one panel as a line with its band. `line` goes to matplotlib."""
    for series, points in data[data["panel"] == panel].groupby("series", sort=False):
        color, dash = points["color"].iloc[0], points["dash"].iloc[0]
        x = points["x"].astype(float)
        look = {"color": color, "linestyle": DASHES[dash], "label": series}
        look |= {"marker": "o", **line} if len(points) == 1 else line
        seaborn.lineplot(x=x, y=points["risk"], estimator=None, legend=False, ax=axes, **look)
        # On a log scale, a band that reaches zero is drawn upwards only.
        low = points["low"].mask(
            (points["low"] <= 0) & (axes.get_yscale() == "log"), points["risk"]
        )
        axes.fill_between(x, low, points["high"], color=color, alpha=0.15, linewidth=0)
    shown = data[data["panel"] == panel]
    for last in sorted(shown.get("trained_to", pd.Series()).dropna().unique()):
        axes.axvline(last, color="0.5", linewidth=1, label=f"trained up to n = {last:.0f}")
    if axes.get_yscale() == "linear" and shown["low"].min() >= 0:
        axes.set_ylim(bottom=-0.02)
    if axes.get_xscale() == "linear":
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    for axis in (axes.xaxis, axes.yaxis):
        if axis.get_scale() == "log":  # the default labels need math text, which is off
            axis.set_major_formatter(
                lambda x, _: f"{x:g}" if x > 0.005 else f"1e{math.log10(x):.0f}"
            )
            axis.set_minor_formatter("")
    label_axes(axes, panel, title, xlabel, ylabel)


def bars(axes: Axes, data: pd.DataFrame, panel: str, title: str, xlabel: str) -> None:
    """Draws one panel as grouped bars with their intervals."""
    points = data[data["panel"] == panel].astype({"x": str})
    palette = dict(zip(points["series"], points["color"], strict=True))
    seaborn.barplot(
        points, x="x", y="risk", hue="series", palette=palette, errorbar=None, saturation=1, ax=axes
    )
    for container, (_, group) in zip(
        list(axes.containers), points.groupby("series", sort=False), strict=True
    ):
        centres = [bar.get_center()[0] for bar in container]
        axes.vlines(centres, group["low"], group["high"], color="0.2", linewidth=1)
    label_axes(axes, panel, title, xlabel, "mean risk over n")


def share_axes(figure: Figure) -> None:
    """Gives the panels that plot one quantity the same range of it, so that they compare."""
    alike: dict[tuple[str, str], list[Axes]] = {}
    for axes in figure.axes:
        alike.setdefault((axes.get_ylabel(), axes.get_yscale()), []).append(axes)
    for group in alike.values():
        lows, highs = zip(*(axes.get_ylim() for axes in group), strict=True)
        for axes in group:
            axes.set_ylim(min(lows), max(highs))


def _grow_down(figure: Figure, inches: float) -> None:
    height = figure.get_figheight()
    kept = height / (height + inches)
    for axes in figure.axes:
        left, bottom, width, tall = axes.get_position().bounds
        axes.set_position((left, 1 - kept * (1 - bottom), width, kept * tall))
    for text in figure.texts:
        text.set_y(1 - kept * (1 - text.get_position()[1]))
    figure.set_figheight(height + inches)


def stamp(figure: Figure, text: str, warning: str = "") -> None:
    """Writes the caption at the foot, under a warning in red. The figure grows to fit them."""
    letters = int(figure.get_figwidth() * 16)
    caption, warnings = (textwrap.wrap(words, letters) for words in (text, warning))
    if (extra := len(caption) + len(warnings) - 3) > 0:
        _grow_down(figure, extra * FOOT_ROW)
    width, height = figure.get_size_inches()
    for rows, below, color in ((caption, 0, "0.35"), (warnings, len(caption), "firebrick")):
        bottom = (0.06 + below * FOOT_ROW) / height
        figure.text(0.1 / width, bottom, "\n".join(rows), size=7.5, color=color, va="bottom")
