"""Figure 10: depth, heads and width, one at a time."""

import pandas as pd
from matplotlib.figure import Figure

from cotsweep import plots
from cotsweep.cli import draw_alone
from cotsweep.selection import Selection, along, pick
from cotsweep.spec.names import SHAPE


def data(run: Selection) -> pd.DataFrame:
    composed = pick(run.models, probe="composed")
    return pd.concat(
        plots.split(panel, along(composed, column), column)
        for panel, column in zip("abc", SHAPE, strict=True)
    )


def draw(data: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(data, "Figure 10. CoT-I/O by the shape of the GPT-2")
    for panel, title in {"a": "depth", "b": "heads", "c": "width"}.items():
        plots.curves(axes[panel], data, panel, title)
    return figure


if __name__ == "__main__":
    draw_alone(__file__)
