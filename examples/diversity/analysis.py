import pandas as pd

import cotsweep
from cotsweep.report import plots

LOOKS = {"model": "solid", "pool_bayes": "dashed", "ridge_bayes": "dotted"}


def data(run):
    means = plots.mean_over_n(plots.pick(run.blocks, probe="composed"))
    return pd.concat(
        plots.lines(panel, plots.pick(rows, predictor=name), name, "eval.pool", dash=dash)
        for panel, (_, rows) in zip("ab", means.groupby("eval.fresh"), strict=True)
        for name, dash in LOOKS.items()
    )


def draw(data):
    figure, axes = plots.panels(data, "Task diversity")
    for panel, title in {"a": "functions from the pool", "b": "fresh functions"}.items():
        axes[panel].set(xscale="log", yscale="log")
        plots.curves(axes[panel], data, panel, title, "pool size", "mean risk over n", marker="o")
    return figure


@cotsweep.claim("As the pool grows, the model moves from the pool's Bayes estimator to ridge")
def moves_to_ridge(evidence):
    for pick, side in ((min, "<"), (max, ">")):
        where = {"eval.pool": (size := pick(evidence.values("eval.pool"))), "eval.fresh": True}
        model, pool, ridge = (evidence.curve(where, predictor=p)[:, 1:].mean(1) for p in LOOKS)
        way = (model - pool) / (ridge - pool)
        yield cotsweep.Check(f"pool of {size}: share of the way to ridge", way, side, 0.5)
