"""Figure 3: the composed risk follows the harder of the two layers."""

import pandas as pd
from matplotlib.figure import Figure

from cotsweep.cli import draw_alone
from cotsweep.report import plots
from cotsweep.report.selection import Selection, levels, pick


def data(run: Selection) -> pd.DataFrame:
    composed, per_layer = (pick(run.models, probe=probe) for probe in ("composed", "per_layer"))
    first, second = pick(per_layer, layer=1), pick(per_layer, layer=2)
    *narrow, wide = (f"k = {k}" for k in levels(composed, "task.k"))
    overlay = pd.concat(
        [
            plots.split("a", first, "task.k", "{}, layer 1", dash="dotted"),
            plots.split("a", second, "task.k", "{}, layer 2", dash="dashed"),
        ]
    )
    chosen = [*(f"{k}, layer 1" for k in narrow), f"{wide}, layer 2"]
    return pd.concat(
        [
            plots.split("a", composed, "task.k"),
            overlay[overlay["series"].isin(chosen)],
            plots.split("b", first, "task.k"),
            plots.split("c", second, "task.k"),
        ]
    )


def draw(data: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(data, "Figure 3. The composed risk, layer by layer")
    for panel, title in {"a": "composed", "b": "layer 1", "c": "layer 2"}.items():
        plots.curves(axes[panel], data, panel, title)
    return figure


if __name__ == "__main__":
    draw_alone(__file__)
