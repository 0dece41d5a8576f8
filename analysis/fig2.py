"""Figure 2: CoT-I/O needs examples in proportion to d, whatever k is."""

import pandas as pd
from matplotlib.figure import Figure

from cotsweep.cli import draw_alone
from cotsweep.report import plots
from cotsweep.report.selection import Selection, levels, pick


def data(run: Selection) -> pd.DataFrame:
    composed = pick(run.models, probe="composed")
    widest = levels(composed, "task.k")[-1]
    scaled = pick(composed, {"task.k": widest}).assign(ratio=lambda f: f["n"] / f["task.d"])
    rescaled = plots.split("b", scaled, "task.d", f"{{}}, k = {widest}", x="ratio")
    by_k = plots.by_d_and_k("a", composed)
    rescaled["color"] = by_k["color"].iloc[-1]  # the same curves as in panel a
    rescaled.loc[rescaled["series"] != rescaled["series"].iloc[0], "dash"] = "dashed"
    return pd.concat([by_k, rescaled])


def draw(data: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(data, "Figure 2. Universality in k")
    plots.curves(axes["a"], data, "a", "CoT-I/O, composed risk")
    plots.curves(axes["b"], data, "b", "n in units of d", xlabel="n / d")
    return figure


if __name__ == "__main__":
    draw_alone(__file__)
