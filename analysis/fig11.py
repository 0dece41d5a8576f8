"""Figure 11: each layer beside the classical solver of its problem."""

import pandas as pd
from matplotlib.figure import Figure

from cotsweep.cli import draw_alone
from cotsweep.report import plots
from cotsweep.report.selection import Selection, levels, pick


def data(run: Selection) -> pd.DataFrame:
    per_layer = pick(run.risks, probe="per_layer")
    # Layer 1 is the same problem at every k, so one task's solver stands for all.
    solver = pick(per_layer, {"task.k": levels(per_layer, "task.k")[0]}, layer=1)
    return pd.concat(
        [
            plots.split("a", pick(per_layer, predictor="model", layer=1), "task.k"),
            plots.lines(
                "a",
                pick(solver, predictor="relu_descent_centred"),
                "gradient descent",
                dash="dashed",
            ),
            plots.lines("a", pick(solver, predictor="bayes"), "Bayes limit", dash="dotted"),
            plots.split("b", pick(per_layer, predictor="model", layer=2), "task.k"),
            plots.split(
                "b",
                pick(per_layer, predictor="least_squares"),
                "task.k",
                "{}, least sq.",
                dash="dashed",
            ),
        ]
    )


def draw(data: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(data, "Figure 11. The transformer beside classical solvers")
    plots.curves(axes["a"], data, "a", "layer 1")
    plots.curves(axes["b"], data, "b", "layer 2")
    return figure


if __name__ == "__main__":
    draw_alone(__file__)
