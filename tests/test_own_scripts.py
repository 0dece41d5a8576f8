"""A sweep's own figure and claims."""

import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT

import cotsweep

SCRIPT = """\
import cotsweep
from cotsweep.report import plots

def data(run):
    return plots.lines("a", plots.pick(run.risks, predictor="model", probe="composed"), "first")

def draw(data):
    figure, axes = plots.panels(data, "Mine")
    plots.curves(axes["a"], data, "a", "mine")
    return figure

@cotsweep.claim("It is bad")
def is_bad(evidence):
    yield cotsweep.Check("risk at 4", evidence.curve()[:, 4], ">=", 0.001)
"""


@pytest.fixture
def own(cli, tiny, write, steps):
    write(SCRIPT, "mine.py")
    assert cli("run", tiny("figure: mine.py\nclaims: mine.py")).status == 0
    steps.clear()


def series(name="sweep"):
    return set(pd.read_csv(f"results/figures/{name}.csv")["series"])


def finding(cli, results="results"):
    assert cli("report", "--results", results).status == 0
    return pd.read_parquet(f"{results}/claims").query("claim > 17").squeeze()


def test_editing_a_figure_or_a_claim_retrains_nothing(cli, own, write, steps):
    risk = cotsweep.table("results", sweep="sweep")["risk_at_N"].item()
    found = finding(cli)
    assert (series(), found["verdict"]) == ({"first"}, "holds")
    assert found["low"] < found["value"] == pytest.approx(risk, rel=1e-5)
    assert "It is bad" in Path("results/report.html").read_text()

    write(SCRIPT.replace("first", "second").replace("0.001", "1000"), "mine.py")
    assert (cli("run", "sweep.yaml").status, steps) == (0, [])
    assert (series(), finding(cli)["verdict"]) == ({"second"}, "fails")


def test_a_faulty_script_is_named_with_its_line_and_costs_no_result(cli, own, write):
    write(SCRIPT.replace('"Mine"', "Mine").replace("[:, 4]", "[0]"), "mine.py")
    status, _, err = cli("figures")
    assert status == 2
    assert "mine.py:8: NameError" in err
    found = finding(cli)
    assert found["verdict"] == "not run"
    assert "mine.py:14" in found["reason"]
    assert "needs a number for each row" in found["reason"]


def test_scripts_that_came_inside_anothers_folder_do_not_run(cli, own, write):
    shutil.move("results", "theirs")
    shutil.move("sweep.yaml", "theirs")
    shutil.move("tiny.yaml", "theirs")
    Path("mine.py").unlink()
    write("open('ran', 'w')\n" + SCRIPT, "theirs/mine.py")
    assert "mine.py did not run" in cli("report", "--results=theirs").out
    assert not Path("ran").exists()


def test_a_copy_of_an_analysis_script_draws_the_users_sweep(cli, tiny, write, monkeypatch):
    cli("run", tiny("grid: {mode: [icl, cot_i, cot_io]}"))
    text = (ROOT / "analysis/fig1.py").read_text().replace(', plots.bayes("a", run)', "")
    monkeypatch.setattr("sys.argv", [write(text, "my plot.py"), "sweep"])
    with pytest.raises(SystemExit) as ended:
        runpy.run_path("my plot.py", run_name="__main__")
    assert ended.value.code == 0
    assert series("sweep-my_plot") == {"ICL", "CoT-I", "CoT-I/O"} < series()


def test_the_winners_file_keeps_the_figure_and_the_claims(cli, tiny, write):
    write(SCRIPT, "mine.py")
    search = "search: {space: {train.lr: {choice: [0.01]}}, num_samples: 1, confirm: 1}"
    assert cli("run", tiny(f"figure: mine.py\nclaims: mine.py\n{search}")).status == 0
    assert cli("best", "sweep.yaml", "--write", "winners.yaml").status == 0
    assert Path("winners.yaml").read_text().count("mine.py") == 2
