from pathlib import Path

import pandas as pd

import cotsweep


def test_fewer_probes_give_the_same_rows_and_leave_nothing_to_do(cli, tiny, monkeypatch):
    monkeypatch.setattr("cotsweep.cli.figures.redraw", lambda *_: ([], []))
    assert cli("run", tiny("grid: {eval.probes: [[], [y_zero], [y_zero, composed]]}")).status == 0
    rows = cotsweep.load("results").query("predictor == 'model'")
    assert rows["eval"].nunique() == 2
    every, few = (
        part.set_index(["probe", "layer", "n"])["risk"] for _, part in rows.groupby("eval.probes")
    )
    assert set(few.index.get_level_values("probe")) == {"composed", "per_layer", "y_zero"}
    pd.testing.assert_series_equal(every[few.index], few)
    assert not cotsweep.run("sweep.yaml", runner="local").worked_on
    assert "did you mean 'filtered'" in cli("run", "tiny.yaml", "--set=eval.probes=[filterd]").err


def test_the_choice_of_probes_is_no_part_of_a_rows_name(cli, tiny):
    cli("run", tiny("set: {eval.probes: [composed]}"))
    assert list(cotsweep.table("results", sweep="sweep")["config"]) == ["cot_io"]
    assert "probes" not in Path("results/figures/sweep.csv").read_text()
