"""Figure 1: the three modes on a 3-layer MLP."""

import pandas as pd
from matplotlib.figure import Figure

from cotsweep.cli import draw_alone
from cotsweep.report import plots
from cotsweep.report.selection import Selection, pick


def data(run: Selection) -> pd.DataFrame:
    composed = pick(run.models, probe="composed")
    return pd.concat([plots.split("a", composed, "mode"), plots.bayes("a", run)])


def draw(data: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(data, "Figure 1. Three ways to prompt, on a deeper MLP")
    plots.curves(axes["a"], data, "a")
    return figure


if __name__ == "__main__":
    draw_alone(__file__)
