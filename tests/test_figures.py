import dataclasses
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from helpers import ROOT, small_trial

import cotsweep
from cotsweep.models.backbones.gpt2 import Gpt2NoPositions
from cotsweep.report.page import conditions
from cotsweep.report.plots import draw, generic
from cotsweep.report.plots.captions import caption, start_text
from cotsweep.report.plots.draw import share_axes
from cotsweep.report.plots.render import render, script
from cotsweep.report.plots.style import ramp, width_colors
from cotsweep.report.selection import Selection
from cotsweep.store import Store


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


def test_the_growing_matrices_are_owned_up_to(cli):
    cli("run", "fig6", "--scale", "smoke", "--set", "train.grow_matrices=0.5")
    store = Store(Path("results"))
    (run,) = (Selection(store, request) for request in store.requests())
    words = "The models get our own curriculum, which brings in the pool's matrices one by one."
    assert words in caption(run) and words in conditions([run])[1]


def test_the_growing_spread_is_owned_up_to_and_every_panel_has_a_title(cli, tiny):
    cli("run", tiny("grid: {train.grow_spread: [0, 0.5], train.curriculum_steps: [2, 4]}"))
    titles = {*pd.read_csv("results/figures/sweep.csv")["title"]}
    assert titles == {"no curriculum_steps", "curriculum_steps = 2", "curriculum_steps = 4"}
    cli("run", tiny("set: {train.grow_spread: 0.5}", "all.yaml"))
    cli("run", tiny("set: {train.grow_spread: 0}", "none.yaml"))
    store = Store(Path("results"))
    runs = {request.sweep: Selection(store, request) for request in store.requests()}
    for name, words in (("sweep", "Some models get our own"), ("all", "The models get our own")):
        assert words in caption(runs[name]) and words in conditions([runs[name]])[1]
    assert "curriculum" not in caption(runs["none"]) + conditions([runs["none"]])[1]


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
    assert "deciding check" not in cli("report").out
    assert set(pd.read_parquet("results/claims")["verdict"]) == {"not run"}


def run_of(sweep="sweep", results="results"):
    store = Store(results)
    return Selection(store, next(r for r in store.requests() if r.sweep == sweep))


def lose(run, *names):
    for trial in (trial for trial in run.request.trials if trial["name"] in names):
        Path(run.store.files.root, f"trials/{trial['id']}.parquet").unlink()


def test_the_trials_that_did_not_fail_are_drawn_and_the_figure_names_the_rest(
    cli, tiny, monkeypatch
):
    cli("run", tiny("grid: {task.k: [1, 2]}\nseeds: [0, 1, 2]"))
    lose(run_of(), "cot_io k=2 seed=0", "cot_io k=2 seed=2")
    figures = []
    monkeypatch.setattr(
        generic, "draw", lambda data, draw=generic.draw: figures.append(draw(data)) or figures[-1]
    )
    note = render(run_of())[1]
    assert note == "Missing: cot_io k=2 seed=0; cot_io k=2 seed=2."
    assert note in [text.get_text() for text in figures[0].texts]
    numbers = pd.read_csv("results/figures/sweep.csv")
    assert dict(numbers.groupby("series")["seeds"].max()) == {"k = 1": 3, "k = 2": 1}
    lose(run_of(), "cot_io k=2 seed=1")
    assert set(generic.data(run_of())["series"]) == {"k = 1", "Bayes limit"}


def test_a_bundled_figure_with_a_gap_falls_back_and_its_claims_are_not_judged(cli, smoke_paper):
    shutil.copytree(smoke_paper, "results")
    for record in Path("results/requests").iterdir():
        if not record.name.startswith("fig4-"):
            record.unlink()
    lose(run_of("fig4"), "icl size=1/1/8")
    assert "2 not run" in cli("report").out
    numbers = pd.read_csv("results/figures/fig4-smoke.csv")
    numbers = numbers[~numbers["series"].isin(["Bayes limit", *generic.DIRECT])]
    assert len(numbers.groupby(["panel", "series"])) == 8
    assert set(numbers["note"]) == {"Missing: icl size=1/1/8."}


def test_a_diverged_trial_is_named_and_flattens_nothing(cli, tiny):
    cli("run", tiny("grid: {train.lr: [0.001, 1000]}"))
    assert cotsweep.load("results")["risk"].max() > 1e6
    numbers = pd.read_csv("results/figures/sweep.csv")
    assert set(numbers["series"]) == {"lr = 0.001", "Bayes limit"}
    assert set(numbers["note"]) == {"Diverged, and left out: cot_io lr=1000.0."}
    assert numbers["high"].max() < 100
    lose(run_of(), "cot_io lr=0.001")
    assert "Diverged" in render(run_of())[1]
    assert pd.read_csv("results/figures/sweep.csv").empty


def test_the_figure_says_who_got_the_tuned_start(cli, tiny):
    cli("run", tiny("grid:\n  mode, model.init: [[icl, gpt2], [cot_i, tuned], [cot_io, tuned]]"))
    run = run_of()
    *others, last = run.request.trials
    request = dataclasses.replace(run.request, trials=[*others, last | {"start": "read-ins"}])
    assert caption(Selection(run.store, request)).endswith(
        "The models start differently. No tuned start: icl init=gpt2. "
        "Tuned start with look-back heads: cot_i init=tuned. "
        "Tuned start for the read-ins and read-outs only: cot_io init=tuned."
    )
    alone = caption(Selection(run.store, dataclasses.replace(request, trials=request.trials[2:])))
    assert alone.endswith("prompts. Tuned start for the read-ins and read-outs only.")


def test_the_figure_names_no_look_back_heads_that_the_model_lacks(cli, tiny):
    cli("run", tiny("set: {model: {init: tuned, lookback: 0}}"))
    assert caption(run_of()).endswith("Tuned start without look-back heads.")


def test_one_models_caption_names_only_the_start_that_its_backbone_keeps():
    trial = small_trial()
    assert start_text(trial) == " Tuned start with look-back heads."
    without_positions = dataclasses.replace(trial, backbone=Gpt2NoPositions())
    assert start_text(without_positions) == " Tuned start for the read-ins and read-outs only."
    assert start_text(small_trial(init="gpt2")) == ""


def test_a_k_has_one_colour_in_figures_2_and_3():
    second, third = (
        dict(zip(ks, width_colors(ks), strict=True)) for ks in ([4, 8, 16], [4, 16, 64])
    )
    assert (second[4], second[16]) == (third[4], third[16])
    assert len({*second.values(), *third.values()}) == 4
    assert width_colors([8, 9, 10]) == ramp(3)  # too close to tell apart by their ratio


def test_titles_name_no_field_that_has_no_effect(cli, tiny):
    idle = "set: {train.matrix_lr: 0.001, train.noise: 0.1}\n"
    cli("run", tiny(idle + "grid: {mode: [icl, cot_io], train.optimizer: [adam, muon]}"))
    titles = set(pd.read_csv("results/figures/sweep.csv")["title"])
    assert titles == {"optimizer = adam", "optimizer = muon"}


def test_crowded_titles_leave_out_training_that_goes_with_the_task(cli, tiny):
    harder = "{task.d: 4, train: {steps: 8, lr: 0.1, clip: 1, beta1: 0.5}}"
    cli("run", tiny(f"grid: [seed: 0, train.beta1: 0.1, {harder}]"))
    numbers = pd.read_csv("results/figures/sweep.csv").query("series != 'Bayes limit'")
    said = " ".join({*numbers["title"], *numbers["series"]})
    assert [word for word in ("d = 4", "beta1", "steps", "clip") if word in said] == [
        "d = 4",
        "beta1",
    ]


def test_a_mode_has_one_colour_in_every_figure_and_compared_panels_one_range(smoke_paper):
    tables = [script(name).data(run_of(name, smoke_paper)) for name in ("fig4", "fig6")]
    colours = pd.concat(tables).replace("CoT-6", "CoT-I/O").groupby("series")["color"].unique()
    modes = colours[colours.index.str.contains("CoT|ICL")]
    assert (len(modes), {*modes.map(len)}, modes.str[0].nunique()) == (5, {1}, 5)
    figure = script("fig3").draw(script("fig3").data(run_of("fig3", smoke_paper)))
    assert len({axes.get_ylim() for axes in figure.axes}) > 1
    share_axes(figure)
    assert len({axes.get_ylim() for axes in figure.axes}) == 1


@pytest.mark.parametrize("letters", [10, 12, 30])
def test_three_sizes_read_in_order_in_a_legend(smoke_paper, letters):
    numbers = script("fig10").data(run_of("fig10", smoke_paper))
    figure = script("fig10").draw(numbers.assign(series=numbers["series"].str.ljust(letters)))
    figure.draw_without_rendering()
    entries = figure.axes[0].get_legend().get_texts()
    corners = [text.get_window_extent().p0.round() for text in entries]
    places = [(-y, x) for x, y in corners]
    assert (len(places), places) == (3, sorted(places))


def test_a_list_that_only_some_trials_use_tells_those_apart(cli, tiny):
    stages = "train.curriculum: [none, staged], train.stage_ends: [[0.1, 0.5], [0.2, 0.5]]"
    cli("run", tiny(f"grid: {{{stages}}}"))
    numbers = pd.read_csv("results/figures/sweep.csv").query("series != 'Bayes limit'")
    assert set(numbers["series"] + " " + numbers["title"]) == {
        "curriculum = none no stage_ends",
        "curriculum = staged stage_ends = [0.1,0.5]",
        "curriculum = staged stage_ends = [0.2,0.5]",
    }


def add_own_rows(store, owners):
    """Stores a user's baseline or probe beside each curve, with ten times its risk."""
    for table in ("risks", "blocks", "history"):
        for name in (name for name in store.names(table) if name[:16] in owners):
            stored = store.read_table(table, [name])
            rows = stored.to_pandas()
            own = rows[rows["predictor"].isin(["model", "ridge"])].eval("risk = risk * 10")
            more = [own.assign(predictor="mine")] if table != "history" else []
            more.append(own.query("probe == 'composed'").assign(probe="peek", layer=0))
            both = pd.concat([*more, rows])
            store.write_table(table, name, pa.Table.from_pandas(both, stored.schema, False))


def test_users_baselines_and_probes_change_no_figure_but_the_general_plot(smoke_paper):
    shutil.copytree(smoke_paper, "results")
    sweeps = ("fig7", "fig9", "fig11", "fig3")
    owners = {owner for name in sweeps for owner, _ in run_of(name).request.wanted()}
    add_own_rows(Store("results"), owners)
    for name in sweeps[:3]:
        before, after = (run_of(name, folder) for folder in (smoke_paper, "results"))
        pd.testing.assert_frame_equal(script(name).data(after), script(name).data(before))
        assert caption(after) == caption(before)
    ridge = run_of("fig3").risks.query("predictor == 'ridge' and probe == 'composed'")
    own = generic.data(run_of("fig3")).query("series == 'mine, k = 8'")  # a task for each curve
    assert list(own["risk"]) == pytest.approx(list(10 * ridge.query("`task.k` == 8")["risk"]))
    assert set(generic.data(run_of("fig7"))["series"]) >= {"mine", "Bayes limit"}


def test_a_tied_and_copying_start_is_named_on_the_figure(cli, tiny):
    cli("run", tiny("set: {model: {init: tuned, tied: 0.3, copying: 0.6}}"))
    store = Store("results")
    text = caption(Selection(store, store.requests()[0]))
    assert "read-outs tied to read-ins and blocks that copy" in text


@pytest.mark.parametrize(
    ("figure", "words"),
    [
        ("fig7", "; 40 prompts;"),
        ("fig6", "; 60 prompts after training and 40 during it;"),
        ("fig4", "; 60 prompts;"),
    ],
)
def test_a_foot_counts_the_prompts_of_the_curves_above_it(cli, monkeypatch, figure, words):
    feet = []
    monkeypatch.setattr(draw, "stamp", lambda figure, foot, warning: feet.append(foot))
    cli("run", figure, "--scale=smoke", "--set=eval.prompts=60", "--set=history.prompts=40")
    cli("report")  # whose claims read more tables than the figure does
    assert [words in foot for foot in feet] == [True, True]
