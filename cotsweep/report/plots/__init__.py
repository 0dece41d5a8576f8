"""The helpers that the scripts in `analysis/` use. Reads Parquet alone: no torch, no Ray."""

from cotsweep.report.plots.data import field_label, lines, mean_over_n, mode_label
from cotsweep.report.plots.draw import bars, curves, panels
from cotsweep.report.plots.series import bayes, by_d_and_k, by_shown_steps, mean_bars, split
from cotsweep.report.plots.style import COLORS, mode_color
from cotsweep.report.selection import pick

__all__ = [
    "COLORS",
    "bars",
    "bayes",
    "by_d_and_k",
    "by_shown_steps",
    "curves",
    "field_label",
    "lines",
    "mean_bars",
    "mean_over_n",
    "mode_color",
    "mode_label",
    "panels",
    "pick",
    "split",
]
