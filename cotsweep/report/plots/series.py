"""The groups of series that several figures share."""

import pandas as pd

from cotsweep.report.plots.data import field_label, lines, mean_over_n, mode_label
from cotsweep.report.plots.style import MODE_COLORS, mode_color, ramp, width_colors
from cotsweep.report.selection import Mismatch, Selection, levels, pick, shown_steps


def _with_colors(frame: pd.DataFrame, column: str) -> list[tuple[object, str]]:
    values = levels(frame, column)
    if column == "mode":
        modes = dict.fromkeys([*MODE_COLORS, *values])
        return [(mode, mode_color(mode)) for mode in modes if mode in values]
    colors = width_colors(values) if column == "task.k" and values else ramp(len(values))
    return list(zip(values, colors, strict=True))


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
    ds = levels(frame, "task.d")
    if len(ds) not in (1, 2):
        raise Mismatch(f"it needs 1 or 2 values of task.d, not {len(ds)}")
    return pd.concat(
        split(panel, pick(frame, {"task.d": d}), "task.k", f"d = {d}, {{}}", dash=dash)
        for d, dash in zip(ds, ("solid", "dashed"), strict=False)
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
    parts = []
    for count, rows in frame.groupby(shown_steps(frame).to_numpy()):
        label = "ICL" if count == 1 else f"CoT-{count}"
        parts.append(lines(panel, rows, label, x, color=mode_color(rows["mode"].iloc[0])))
    return pd.concat(parts)
