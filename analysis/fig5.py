"""Figure 5: the three modes at three widths of the MLP."""

import pandas as pd
from matplotlib.figure import Figure

from cotsweep.cli import draw_alone
from cotsweep.report import plots
from cotsweep.report.selection import Selection, pick

MODES = {"b": "cot_io", "c": "cot_i", "d": "icl"}


def data(run: Selection) -> pd.DataFrame:
    composed = pick(run.models, probe="composed")
    by_mode = [
        plots.split(panel, pick(composed, mode=mode), "task.k") for panel, mode in MODES.items()
    ]
    return pd.concat([plots.mean_bars("a", run, "task.k"), *by_mode])


def draw(data: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(data, "Figure 5. ICL, CoT-I and CoT-I/O by the MLP's width")
    plots.bars(axes["a"], data, "a", "mean risk", "hidden width k")
    for panel, mode in MODES.items():
        plots.curves(axes[panel], data, panel, plots.mode_label(mode))
    return figure


if __name__ == "__main__":
    draw_alone(__file__)
