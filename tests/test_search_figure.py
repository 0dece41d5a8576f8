"""The picture of a search, from made-up records."""

import dataclasses
import math
from pathlib import Path

import pandas as pd

from cotsweep.report.plots import search
from cotsweep.report.plots.render import render
from cotsweep.report.selection import Selection
from cotsweep.store import Request, Store


def sample(cell, index, state, score, lr, seconds=10.0, winner=False):
    curve = [] if score is None else [[10, 1.0], [20, score]]
    values = {"train.lr": lr, "train.optimizer": ["adam", "soap"][index % 2]}
    own = {"cell": cell, "index": index, "trial": f"{cell}{index}", "values": values, "steps": 20}
    return own | {
        "state": state,
        "score": score,
        "seconds": seconds,
        "curve": curve,
        "winner": winner,
    }


SEARCH = {
    "keys": ["train.lr", "train.optimizer"],
    "log": ["train.lr"],
    "metric": "mean_risk",
    "trials": [],
    "samples": [
        sample("icl", 0, "pruned", 0.1, 0.001, seconds=2.0),
        sample("cot_io", 0, "done", 0.3, 0.002, winner=True),
        sample("icl", 1, "done", 0.8, 0.01),
        sample("icl", 2, "diverged", 1e16, 1.0, seconds=1.0),
        sample("icl", 3, "done", 0.5, 0.03, winner=True),
        sample("icl", 4, "done", 0.6, 0.1),
        sample("icl", 5, "failed", None, 0.2, seconds=0.0),
        sample("icl", 6, "waiting", None, 0.3, seconds=0.0),
    ],
}


def test_the_best_so_far_pays_for_every_sample_and_counts_only_finished_ones():
    rows = search.data(SEARCH).query("panel == 'c'").fillna({"score": math.inf})
    assert rows.query("series == 'icl'")[["x", "score"]].to_numpy().tolist() == [
        [2, math.inf],
        [12, 0.8],
        [13, 0.8],
        [23, 0.5],
        [33, 0.5],
        [33, 0.5],
    ]
    assert rows.query("series == 'cot_io'")[["x", "score"]].to_numpy().tolist() == [[10, 0.3]]


def test_states_are_marked_apart_and_a_diverged_sample_flattens_nothing():
    by_lr, by_optimizer, best, training = search.draw(search.data(SEARCH)).axes
    assert (by_lr.get_xscale(), by_optimizer.get_xscale()) == ("log", "linear")
    assert [label.get_text() for label in by_optimizer.get_xticklabels()] == ["adam", "soap"]
    marks = {(x, y): line.get_marker() for line in by_lr.lines for x, y in line.get_xydata()}
    assert marks == {
        (0.001, 0.1): "v",
        (0.002, 0.3): "*",
        (0.01, 0.8): "o",
        (1.0, 1): "x",  # on the top edge
        (0.03, 0.5): "*",
        (0.1, 0.6): "o",
        (0.2, 1): "+",
    }
    assert all(axes.get_ylim()[1] < 2 for axes in (by_lr, best, training))
    colors = {
        line.get_ydata()[-1]: line.get_color() for line in training.lines if len(line.get_xdata())
    }
    assert colors[0.1] == search.GREY != colors[0.8] == colors[0.5] != colors[0.3]


def test_a_search_is_drawn_before_it_has_winners_or_even_results():
    for samples, points in ((SEARCH["samples"], 33), (SEARCH["samples"][-1:], 0)):
        request = Request(
            "s", "s.yaml", "as-written", [], None, 0, [], SEARCH | {"samples": samples}
        )
        assert render(Selection(Store("results"), request)) == ("figures/s-search.png", "")
        assert len(pd.read_csv("results/figures/s-search.csv")) == points


def test_winners_share_a_panel_and_the_report_has_both_figures(cli, tiny):
    cli("run", tiny("grid:\n  mode, train.lr: [[icl, 0.03], [cot_io, 0.002]]"))
    store = Store("results")
    (request,) = store.requests()
    winners = [trial | {"cell": trial["name"].split()[0]} for trial in request.trials]
    store.record(dataclasses.replace(request, trials=winners, search=SEARCH))
    assert cli("report").status == 0
    assert set(pd.read_csv("results/figures/sweep.csv")["panel"]) == {"a"}
    page = Path("results/report.html").read_text("utf-8")
    assert (page.count("<img"), "icl lr=0.03" in page) == (2, True)
    assert Path("results/figures/sweep-search.pdf").exists()
