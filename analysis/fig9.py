"""Figure 9: each layer of CoT-I/O beside ICL on that layer alone."""

import pandas as pd
from matplotlib.figure import Figure

from cotsweep.cli import draw_alone
from cotsweep.report import plots
from cotsweep.report.selection import Selection, pick


def data(run: Selection) -> pd.DataFrame:
    parts = []
    for layer, (left, right) in {1: ("a", "b"), 2: ("c", "d")}.items():
        parts.append(plots.by_d_and_k(left, pick(run.models, probe="per_layer", layer=layer)))
        parts.append(
            plots.by_d_and_k(right, pick(run.models, {"task.only_layer": layer}, probe="composed"))
        )
    return pd.concat(parts)


def draw(data: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(data, "Figure 9. Filtered CoT beside ICL on one layer", columns=2)
    titles = ("CoT-I/O, layer 1", "ICL on (x, s)", "CoT-I/O, layer 2", "ICL on (s, y)")
    for panel, title in zip("abcd", titles, strict=True):
        plots.curves(axes[panel], data, panel, title)
    return figure


if __name__ == "__main__":
    draw_alone(__file__)
