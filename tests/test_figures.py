import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT

import cotsweep

PANELS = {
    1: "a",
    2: "ab",
    3: "abc",
    4: "abcd",
    5: "abcd",
    6: "ab",
    7: ["a", *(f"b{i}" for i in range(1, 7))],
    8: "ab",
    9: "abcd",
    10: "abc",
    11: "ab",
}


@pytest.mark.parametrize("number", PANELS)
def test_each_figure_has_its_panels_as_png_pdf_and_csv(smoke_paper, number):
    path = smoke_paper / "figures" / f"fig{number}-smoke"
    assert path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    numbers = pd.read_csv(path.with_suffix(".csv"))
    assert set(numbers["panel"]) == set(PANELS[number])
    assert numbers["risk"].between(numbers["low"], numbers["high"]).all()


def test_figure_4_plots_the_stored_risks(smoke_paper):
    numbers = pd.read_csv(smoke_paper / "figures/fig4-smoke.csv").query("series == 'CoT-I'")
    risks = cotsweep.load(smoke_paper, sweep="fig4")
    curve = risks.query("mode == 'cot_i' and `model.size` == '3/4/32'").sort_values("n")
    assert list(numbers.query("panel == 'd'")["risk"]) == pytest.approx(list(curve["risk"]))
    assert numbers.query("x == '3/4/32'")["risk"].item() == pytest.approx(curve["risk"][1:].mean())


def test_a_script_runs_alone(smoke_paper):
    (smoke_paper / "figures/fig3-smoke.png").unlink()
    subprocess.run(
        [sys.executable, ROOT / "analysis/fig3.py", "--results", smoke_paper], check=True
    )
    assert (smoke_paper / "figures/fig3-smoke.png").exists()


def test_missing_trials_give_the_command_that_makes_them(cli, tiny):
    cli("run", tiny(), "--results", "here")
    next(Path("here/trials").iterdir()).unlink()
    for name, command in {"fig4": "fig4", "sweep": "sweep.yaml"}.items():
        status, _, err = cli("figures", name, "--results", "here")
        assert status == 2
        assert f"cotsweep run {command} --results here" in err


def test_any_sweep_is_split_by_what_varies_with_bands_over_seeds(cli, tiny):
    cli("run", tiny("grid: {mode: [icl, cot_io], task.k: [1, 2]}\nseeds: [0, 1]"))
    numbers = pd.read_csv("results/figures/sweep.csv")
    assert set(numbers["title"]) == {"k = 1", "k = 2"}
    point = numbers.query("title == 'k = 2' and series == 'ICL' and x == 4").iloc[0]
    seeds = cotsweep.load("results").query("mode == 'icl' and `task.k` == 2 and n == 4")["risk"]
    assert list(point[["low", "risk", "high"]]) == pytest.approx(
        [seeds.min(), seeds.mean(), seeds.max()]
    )


def test_one_change_at_a_time_is_labelled_by_that_change_alone(cli, tiny):
    changes = "[seed: 0, train.lr: 0.5, train.clip: 7, train.beta1: 0.5, train.late_weight: 3]"
    cli("run", tiny(f"grid: {changes}"))
    numbers = pd.read_csv("results/figures/sweep.csv").query("series != 'Bayes limit'")
    labels = numbers[["title", "series"]].drop_duplicates().to_numpy()
    named = [[text for text in pair if text != "the usual values"] for pair in labels]
    assert sorted(named) == [[], ["beta1 = 0.5"], ["clip = 7"], ["late_weight = 3"], ["lr = 0.5"]]


def test_a_sweep_that_does_not_fit_its_figure_gets_the_general_plot(cli):
    ended = cli("run", "fig4", "--scale=smoke", "--set=model.size=1/1/8")
    assert (ended.status, "does not fit" in ended.out) == (0, True)


def test_a_name_stays_text(cli, tiny):
    name = "../<b>$x^$"
    sweep = tiny(f"scales: {{'{name}': {{}}}}", "$x^$<b>.yaml")
    assert cli("run", sweep, "--scale", name).status == cli("report").status == 0
    assert {path.name for path in Path().iterdir()} == {"tiny.yaml", sweep, "results"}
    assert len(list(Path("results/figures").iterdir())) == 3
    page = next(Path("results").glob("*.html")).read_text()
    assert "<b>" not in page
    assert "&lt;b&gt;$x^$" in page


def test_perturbed_prompts_are_never_shown_or_judged_as_the_papers_figure(cli):
    cli("run", "fig3", "--scale=smoke", "--set=eval.input_scale=2")
    (numbers,) = Path("results/figures").glob("*.csv")
    assert set(pd.read_csv(numbers)["title"]) == {"input_scale = 2"}
    assert "17 not run" in cli("report").out
