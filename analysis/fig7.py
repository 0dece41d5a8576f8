"""Figure 7: when each layer of the deep linear MLP is learned, and whether it filters."""

import pandas as pd
from matplotlib.figure import Figure

from cotsweep.cli import draw_alone
from cotsweep.report import plots
from cotsweep.report.selection import Selection, levels, pick

BLUE = plots.mode_color("cot_io")
HALFWAY = 0.35  # a drop goes from a risk of 0.6 to 0.1, and is marked halfway
DROP = "a layer drops"


def data(run: Selection) -> pd.DataFrame:
    one_shot = pick(run.history, n=1)
    early = one_shot[one_shot["step"] <= one_shot["train.steps"] / 10]
    parts = [plots.by_shown_steps("a", pick(early, probe="composed"), x="step")]
    full = pick(one_shot, mode="cot_io")
    drops = []
    for layer in levels(pick(full, probe="per_layer"), "layer"):
        panel, rows = f"b{layer}", pick(full, layer=layer)
        own = plots.lines(
            panel, pick(rows, probe="per_layer"), "all steps true", "step", color=BLUE
        )
        filtered = pick(rows, probe="filtered")
        parts += [own, plots.lines(panel, filtered, "other steps random", "step", dash="dotted")]
        drops.append(own[own["risk"] <= HALFWAY].head(1).assign(panel="a", series=DROP))
    return pd.concat(parts + drops)


def draw(data: pd.DataFrame) -> Figure:
    drops = data["x"][data["series"] == DROP]
    # The layers are shown until well after the last has dropped; the CSV has all of training.
    all_dropped = len(drops) == data["panel"].nunique() - 1
    until = max(data["x"].max() / 10, 2 * drops.max()) if all_dropped else data["x"].max()
    lines = data[(data["series"] != DROP) & (data["x"] <= until)]
    figure, axes = plots.panels(data, "Figure 7. When each layer is learned, and if it filters")
    first_tenth = lines["x"][lines["panel"] == "a"].max()
    for index, step in enumerate(sorted({*drops[drops <= first_tenth]})):
        axes["a"].axvline(step, color="0.5", linestyle=":", label=None if index else DROP)
    for panel in axes:
        title = "composed, first tenth of training" if panel == "a" else f"layer {panel[1:]}"
        plots.curves(axes[panel], lines, panel, title, "training step", "risk at n = 1")
    return figure


if __name__ == "__main__":
    draw_alone(__file__)
