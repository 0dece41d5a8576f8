"""Figure 6: deep linear MLPs, with more or fewer of their steps in the prompt."""

import pandas as pd
from matplotlib.figure import Figure

from cotsweep.cli import draw_alone
from cotsweep.report import plots
from cotsweep.report.selection import Selection, pick


def data(run: Selection) -> pd.DataFrame:
    final = pick(run.risks[run.risks["n"] > 0], probe="composed")
    return pd.concat(
        [
            plots.by_shown_steps("a", pick(final, predictor="model")),
            plots.lines(
                "a", pick(final, predictor="least_squares"), "least squares", dash="dashed"
            ),
            plots.by_shown_steps("b", pick(run.history, probe="composed", n=1), x="step"),
        ]
    )


def draw(data: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(data, "Figure 6. Deep linear MLPs")
    plots.curves(axes["a"], data, "a", "after training", marker="o")
    plots.curves(
        axes["b"], data, "b", "one shot, during training", "training step", "risk at n = 1"
    )
    return figure


if __name__ == "__main__":
    draw_alone(__file__)
