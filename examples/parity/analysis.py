"""Accuracy on y during training, and the claim of Kim and Suzuki (arXiv 2410.08633)."""

import pandas as pd

import cotsweep
from cotsweep.report import plots


def data(run):
    history = run.metric("accuracy", "history")
    composed = plots.split("a", plots.pick(history, probe="composed"), "mode", x="step")
    steps = plots.split("b", plots.pick(history, probe="per_layer"), "layer", x="step")
    return pd.concat([composed, steps])


def draw(data):
    figure, axes = plots.panels(data, "Parity, with and without its steps")
    for panel, title in {"a": "y, with its own steps fed back", "b": "CoT-I/O, by level"}.items():
        plots.curves(axes[panel], data, panel, title, "training step", "accuracy")
    return figure


@cotsweep.claim("Direct prediction stays at chance, and CoT reaches 99% on its own steps")
def steps_make_parity_learnable(evidence):
    direct, cot = (evidence.curve(mode=m, metric="accuracy")[:, 0] for m in ("icl", "cot_io"))
    yield cotsweep.Check("direct: distance from chance", abs(direct - 0.5), "<=", 0.02)
    yield cotsweep.Check("CoT: accuracy", cot, ">=", 0.99)
