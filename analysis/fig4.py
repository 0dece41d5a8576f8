"""Figure 4: the three modes at three sizes of GPT-2."""

import pandas as pd
from matplotlib.figure import Figure

from cotsweep.cli import draw_alone
from cotsweep.report import plots
from cotsweep.report.selection import Selection, levels, pick


def data(run: Selection) -> pd.DataFrame:
    composed = pick(run.models, probe="composed")
    parts = [plots.mean_bars("a", run, "model.size")]
    for panel, size in zip("bcd", levels(composed, "model.size", 3), strict=True):
        modes = plots.split(panel, pick(composed, {"model.size": size}), "mode")
        parts += [modes.assign(title=f"GPT-2 {size}"), plots.bayes(panel, run)]
    return pd.concat(parts)


def draw(data: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(data, "Figure 4. ICL, CoT-I and CoT-I/O by model size")
    shape = " (layers/heads/width)" if data["title"].str.contains("/").any() else ""
    plots.bars(axes["a"], data, "a", "mean risk", f"GPT-2 size{shape}")
    for panel, title in data.dropna(subset="title").groupby("panel")["title"].first().items():
        plots.curves(axes[panel], data, panel, title)
    return figure


if __name__ == "__main__":
    draw_alone(__file__)
