"""The figure of `cotsweep inspect`: attention by role, and what linear probes can read."""

import pandas as pd
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

CELL_INCHES = 0.42


def _step_name(place: int, last: int) -> str:
    return "x" if place == 0 else "y" if place == last else f"s{place}"


def data(attention: pd.DataFrame, readouts: pd.DataFrame, last: int) -> pd.DataFrame:
    """Cells of heat maps: panel, row, column, value."""
    attention = attention.sort_values(["layer", "block", "head", "own_example", "source"])
    sources = [
        "own" if own else _step_name(source, last)
        for own, source in zip(attention["own_example"], attention["source"], strict=True)
    ]
    heads = pd.DataFrame(
        {
            "panel": [
                f"attention, predicting {_step_name(layer, last)}" for layer in attention["layer"]
            ],
            "row": attention["block"].astype(str) + "." + attention["head"].astype(str),
            "column": sources,
            "value": attention["weight"],
        }
    )
    probes = pd.DataFrame(
        {
            "panel": [f"probe R², at the {_step_name(s, last)} token" for s in readouts["source"]],
            "row": readouts["depth"].astype(str),
            "column": [_step_name(layer, last) for layer in readouts["layer"]],
            "value": readouts["r2"],
        }
    )
    cells = pd.concat([heads, probes]).groupby(["panel", "row", "column"], sort=False)
    return cells["value"].sum().reset_index()


def _heat_map(axes: Axes, cells: pd.DataFrame, panel: str) -> None:
    grid = cells.pivot_table("value", "row", "column", sort=False)
    is_attention = panel.startswith("attention")
    seaborn.heatmap(
        grid,
        vmin=0,
        vmax=1,
        cmap="Blues" if is_attention else "Greens",
        annot=grid.round(2) + 0.0,  # so that -0.0 prints as 0.00
        fmt=".2f",
        annot_kws={"size": 7},
        cbar=False,
        yticklabels=True,
        ax=axes,
    )
    axes.set_title(panel, loc="left", size=9.5)
    axes.tick_params(axis="y", rotation=0)
    if is_attention:
        axes.set(xlabel="earlier examples' step, or own", ylabel="block.head")
    else:
        axes.set(xlabel="step that is read", ylabel="blocks passed")


def draw(data: pd.DataFrame, title: str) -> Figure:
    kinds = [rows for _, rows in data.groupby(data["panel"].str.startswith("probe"))]
    heights = [0.22 * rows["row"].nunique() + 0.9 for rows in kinds]
    columns = kinds[-1]["panel"].nunique()
    width = columns * max(3.3, CELL_INCHES * data["column"].nunique() + 0.8)
    foot = 0.4 / (height := sum(heights) + 0.9)  # room for the stamp
    layout = ConstrainedLayoutEngine(rect=(0, foot, 1, 1 - foot))
    figure = Figure(figsize=(max(width, 5.5), height), layout=layout)
    figure.suptitle(title, x=0.01, ha="left", weight="bold", size=11)
    grid = figure.subplots(len(kinds), columns, squeeze=False, height_ratios=heights)
    for row, cells in zip(grid, kinds, strict=True):
        for axes, (panel, own) in zip(row, cells.groupby("panel", sort=False), strict=True):
            _heat_map(axes, own, panel)
    return figure
