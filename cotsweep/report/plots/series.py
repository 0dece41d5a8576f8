"""The groups of series that several figures share."""

import pandas as pd

from cotsweep.report.plots.data import field_label, lines, mean_over_n, mode_label
from cotsweep.report.plots.style import COLORS, MODE_COLORS
from cotsweep.report.selection import Selection, levels, pick, shown_steps


def _with_colors(frame: pd.DataFrame, column: str) -> list[tuple[object, str]]:
    values = levels(frame, column)
    if column == "mode" and set(values) <= MODE_COLORS.keys():
        return [(mode, color) for mode, color in MODE_COLORS.items() if mode in values]
    return [(value, COLORS[index % len(COLORS)]) for index, value in enumerate(values)]


def split(
    panel: str,
    frame: pd.DataFrame,
    column: str,
    label: str = "{}",
    x: str = "n",
    dash: str = "solid",
) -> pd.DataFrame:
    """A series for each value of a column. `label` is a format for the value's name."""
    return pd.concat(
        lines(
            panel,
            pick(frame, {column: value}),
            label.format(field_label(column, value)),
            x,
            color=color,
            dash=dash,
        )
        for value, color in _with_colors(frame, column)
    )


def by_d_and_k(panel: str, frame: pd.DataFrame) -> pd.DataFrame:
    """A colour for each k; solid for the smaller d and dashed for the larger."""
    dashes = zip(levels(frame, "task.d", 2), ("solid", "dashed"), strict=True)
    return pd.concat(
        split(panel, pick(frame, {"task.d": d}), "task.k", f"d = {d}, {{}}", dash=dash)
        for d, dash in dashes
    )


def bayes(panel: str, run: Selection, where: dict[str, object] | None = None) -> pd.DataFrame:
    limit = pick(run.risks, where, predictor="bayes", probe="composed")
    return lines(panel, limit, "Bayes limit", dash="dotted")


def mean_bars(panel: str, run: Selection, column: str) -> pd.DataFrame:
    """Each mode's mean composed risk, for each value of a column."""
    means = mean_over_n(pick(run.blocks, predictor="model", probe="composed"))
    return pd.concat(
        lines(
            panel,
            pick(means, {column: value}, mode=mode),
            mode_label(str(mode)),
            column,
            color=color,
        ).assign(x=str(value))
        for mode, color in _with_colors(means, "mode")
        for value in levels(means, column)
    )


def by_shown_steps(panel: str, frame: pd.DataFrame, x: str = "n") -> pd.DataFrame:
    """ICL and each CoT-X, by the number of steps that they show."""
    counts = shown_steps(frame)
    return pd.concat(
        lines(panel, frame[counts == count], f"CoT-{count}" if count > 1 else "ICL", x, color=color)
        for count, color in zip(sorted(counts.unique()), COLORS, strict=False)
    )
