"""Theorem 1: the constructed transformer's error against descent steps, and against n."""

import pandas as pd
from matplotlib.figure import Figure

from cotsweep.cli import draw_alone
from cotsweep.report import plots
from cotsweep.report.selection import Selection, levels, pick

STEPS = "eval.descent_steps"


def data(run: Selection) -> pd.DataFrame:
    built = pick(run.risks, predictor="theorem1", probe="composed")
    most = {STEPS: levels(built, STEPS)[-1]}
    parts = []
    for (task, rows), color in zip(built.groupby("trial", sort=False), plots.COLORS, strict=False):
        d, k = int(rows["task.d"].iloc[0]), int(rows["task.k"].iloc[0])
        exact = pick(run.risks, most, trial=task, predictor="bayes", probe="composed")
        label = f"d = {d}, k = {k}"
        parts += [
            plots.lines("a", pick(rows, n=rows["n"].max()), label, STEPS, color=color),
            plots.lines("b", pick(rows, most), label, color=color).assign(threshold=max(d, k)),
            plots.lines("b", exact, f"Bayes, {d}, {k}", color=color, dash="dotted"),
        ]
    return pd.concat(parts)


def draw(data: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(data, "Theorem 1. A transformer with constructed weights")
    axes["a"].set(xscale="log", yscale="log")
    axes["b"].set(yscale="log", ylim=(1e-7, 3))
    for index, threshold in enumerate(data["threshold"].dropna().unique()):
        axes["b"].axvline(threshold, color="0.5", lw=0.8, label=None if index else "n = max(d, k)")
    plots.curves(axes["a"], data, "a", "with the longest prompt", "descent steps for each layer")
    plots.curves(axes["b"], data, "b", "with the most descent steps")
    return figure


if __name__ == "__main__":
    draw_alone(__file__)
