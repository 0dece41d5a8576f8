"""Figure 8: layer 1's prediction does not depend on the prompt's y."""

import pandas as pd
from matplotlib.figure import Figure

from cotsweep.cli import draw_alone
from cotsweep.report import plots
from cotsweep.report.selection import Selection, levels, pick

PROMPTS = [
    ("per_layer", "true y", "solid"),
    ("y_zero", "y = 0", "dashed"),
    ("y_random", "random y", "dotted"),
    ("filtered_control", "control: random s too", "dashdot"),
]
COLORS = (plots.mode_color("cot_io"), "0.1", "0.45", "0.65")


def data(run: Selection) -> pd.DataFrame:
    ds, ks = levels(run.models, "task.d"), levels(run.models, "task.k")
    task = {"task.d": ds[0], "task.k": ks[len(ks) // 2]}
    first = pick(run.models, task, layer=1)
    prompts = [
        plots.lines("a", pick(first, probe=probe), label, color=color, dash=dash)
        for (probe, label, dash), color in zip(PROMPTS, COLORS, strict=True)
    ]
    titled = pd.concat(prompts).assign(title="layer 1, d = {}, k = {}".format(*task.values()))
    return pd.concat([titled, plots.by_d_and_k("b", pick(run.models, probe="composed"))])


def draw(data: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(data, "Figure 8. Filtering in 2-layer MLPs")
    axes["a"].set_yscale("log")  # the control's risk would flatten the others
    plots.curves(axes["a"], data, "a", data["title"].iloc[0])
    plots.curves(axes["b"], data, "b", "CoT-I/O, composed risk")
    return figure


if __name__ == "__main__":
    draw_alone(__file__)
