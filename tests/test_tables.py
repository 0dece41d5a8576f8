"""`cotsweep table` against the stored files, read with plain pandas and reckoned by hand."""

import dataclasses
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import pandas as pd
import pytest
from conftest import call
from helpers import TINY

from cotsweep.cli.table import load_table
from cotsweep.report import formats, tables
from cotsweep.report.intervals import t_quantile
from cotsweep.report.selection import Selection
from cotsweep.store import Store

# From the printed tables of Student's t, by degrees of freedom.
T = {1: 12.706205, 2: 4.302653, 3: 3.182446, 4: 2.776445, 9: 2.262157, 19: 2.093024}
T |= {30: 2.042272, 120: 1.979930, 1000: 1.962339}
pytestmark = pytest.mark.filterwarnings("ignore:some results")
GRID = "grid: {mode: [icl, cot_io], task.k: [1, 2]}\nseeds: [0, 1, 2]\n"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    # 30 prompts make blocks of unequal size.
    (folder / "grid.yaml").write_text(TINY.replace("prompts: 20\n", "prompts: 30\n") + GRID)
    assert call("run", folder / "grid.yaml", "--results", folder / "results").status == 0
    return folder


@pytest.fixture
def grid(trained):
    shutil.copytree(trained, ".", dirs_exist_ok=True)


def trial(mode, k, seed):
    for row in pd.read_parquet("results/trials").itertuples():
        config = json.loads(row.config)
        if (config["mode"], config["task"]["k"], config["seed"]) == (mode, k, seed):
            return row.trial


def file_of(table, *config):
    (path,) = Path("results", table).glob(f"{trial(*config)}*")
    return path


def risks(*config, table="risks"):
    rows = pd.read_parquet(file_of(table, *config)).query("probe == 'composed'")
    return rows.sort_values(["block", "n"] if table == "blocks" else "n")["risk"].to_numpy(float)


def blocks(*config):
    return risks(*config, table="blocks").reshape(20, 5)


def put_curve(curve, *config):
    rows = pd.read_parquet(path := file_of("risks", *config))
    rows["risk"] = np.array(curve, float)[rows["n"]]
    rows.to_parquet(path, schema=Store("results").read_table("risks", []).schema)


def lose(*config):
    file_of("trials", *config).unlink()


def interval(values, centre=None):
    centre = fmean(values) if centre is None else centre
    margin = T[len(values) - 1] * stdev(values) / len(values) ** 0.5
    return pytest.approx([centre, centre - margin, centre + margin], rel=1e-6, abs=1e-7)


def estimate(row, name):
    return [row[name], row[f"{name}_low"], row[f"{name}_high"]]


def rows_of(sweep="grid", **options):
    return load_table(sweep=sweep, **options).set_index("config")


def test_t_quantiles_are_the_published_ones():
    assert {freedom: t_quantile(freedom) for freedom in T} == pytest.approx(T, abs=1e-6)


def test_means_and_intervals_are_over_seeds(grid):
    rows, at_some = rows_of(), rows_of(at=[0, 2])
    assert list(rows.index) == ["icl k=1", "icl k=2", "cot_io k=1", "cot_io k=2"]
    for name, row in rows.iterrows():
        curves = [risks(row["mode"], row["task.k"], seed) for seed in range(3)]
        assert (row["seeds"], row["interval_over"], row["N"]) == (3, "seeds", 4)
        assert estimate(row, "mean_risk") == interval([fmean(c[1:]) for c in curves])
        assert estimate(row, "risk_at_N") == interval([c[4] for c in curves])
        for n in (0, 2):
            assert estimate(at_some.loc[name], f"risk_at_{n}") == interval([c[n] for c in curves])


def test_differences_are_paired_by_seed_with_the_row_that_agrees_otherwise(grid):
    rows = rows_of(against="mode=ICL")
    assert list(rows["unpaired"]) == ["reference", "reference", "", ""]
    for k in (1, 2):
        row = rows.loc[f"cot_io k={k}"]
        gaps = [risks("cot_io", k, seed) - risks("icl", k, seed) for seed in range(3)]
        assert row["reference"] == f"icl k={k}"
        assert estimate(row, "mean_risk_diff") == interval([fmean(gap[1:]) for gap in gaps])
        assert estimate(row, "risk_at_N_diff") == interval([gap[4] for gap in gaps])
    assert rows_of(against={"task.k": 2.0}).loc["cot_io k=1", "reference"] == "cot_io k=2"


def test_missing_seeds_are_shown_and_one_seed_has_an_interval_over_prompts(grid, cli):
    for config in [("icl", 1, 0), ("icl", 1, 2), *(("icl", 2, seed) for seed in range(3))]:
        lose(*config)
    rows = rows_of(against="mode=icl")
    assert rows[["seeds", "missing"]].to_numpy().tolist() == [[1, 2], [0, 3], [3, 0], [3, 0]]
    assert list(rows["unpaired"]) == ["reference", "no results", "", "no reference"]
    alone, paired = rows.loc["icl k=1"], rows.loc["cot_io k=1"]
    by_block, mean = blocks("icl", 1, 1)[:, 1:].mean(1), fmean(risks("icl", 1, 1)[1:])
    assert estimate(alone, "mean_risk") == interval(by_block, mean)
    gaps = blocks("cot_io", 1, 1)[:, 1:].mean(1) - by_block
    gap = fmean(risks("cot_io", 1, 1)[1:]) - mean
    assert estimate(paired, "mean_risk_diff") == interval(gaps, gap)
    assert (alone["interval_over"], paired["diff_interval_over"]) == ("prompts", "prompts")
    status, out, err = cli("table", "grid", "--against", "mode=icl")
    for words in ("1 (2 missing)", "0 (3 missing)", "(shared seeds: 1)", "over blocks of prompts"):
        assert words in out
    assert (status, "cotsweep run " in err) == (0, True)


def test_examples_needed_is_never_averaged_over_the_seeds_that_got_there(grid, cli):
    curves = [[1, 0.05, 0.2, 0, 0], [1, 1, 0.01, 0, 0], [1, 1, 1, 0.051, 0]]
    for seed, curve in enumerate(curves):
        put_curve(curve, "cot_io", 1, seed)
        put_curve(curve if seed else [1] * 5, "cot_io", 2, seed)
    rows = rows_of()
    assert estimate(rows.loc["cot_io k=1"], "examples_needed") == interval([1, 2, 4])
    assert rows_of(solved=0.1).loc["cot_io k=1", "examples_needed"] == 2
    assert list(rows.loc["cot_io k=2", ["examples_needed", "not_reached"]]) == [np.inf, 1]
    assert "not reached by 1 of 3" in cli("table", "grid").out
    last = json.loads(cli("table", "grid", "--json").out)[-1]
    assert (last["examples_needed"], last["not_reached"]) == (None, 1)


def test_with_one_seed_examples_needed_is_bounded_by_the_curves_band(grid):
    lose("icl", 1, 1), lose("icl", 1, 2)
    margin = T[19] * blocks("icl", 1, 0).std(0, ddof=1) / 20**0.5
    put_curve(5 + margin * [2, 0.9, -0.1, -0.9, -1.1], "icl", 1, 0)
    assert estimate(rows_of(solved=5).loc["icl k=1"], "examples_needed") == [2, 1, 4]


def test_a_diverged_seed_is_counted_and_left_out(grid, cli):
    history = pd.read_parquet(path := file_of("history", "icl", 1, 2))
    history.loc[history["step"] == 6, "risk"] = 1e16
    history.to_parquet(path, schema=Store("results").read_table("history", []).schema)
    put_curve([1e16] * 5, "icl", 1, 2)
    row = rows_of().loc["icl k=1"]
    assert estimate(row, "risk_at_N") == interval([risks("icl", 1, seed)[4] for seed in (0, 1)])
    assert "2 (1 diverged)" in cli("table", "grid").out


def test_a_seed_that_failed_by_diverging_is_not_called_missing(grid, cli):
    Store("results").note_failure(trial("icl", 1, 2), "diverged: the loss is nan")
    lose("icl", 1, 2)
    status, out, err = cli("table", "grid")
    assert (status, "2 (1 diverged)" in out, err) == (0, True, "")


def test_fields_without_effect_neither_name_a_row_nor_keep_it_from_its_reference(cli, tiny):
    axes = "mode: [icl, cot_io], train.noise: [0.1, 0.2], eval.input_scale: [1, 2]"
    cli("run", tiny(f"grid: {{{axes}}}"))
    rows = rows_of("sweep", against="mode=icl")
    assert rows["reference"].to_dict() == {
        name + shift: "icl" + shift
        for name in ("icl", "cot_io noise=0.1", "cot_io noise=0.2")
        for shift in ("", " eval.input_scale=2")
    }
    assert rows_of("sweep", against="mode=cot_io").loc["icl", "unpaired"] == "several references"
    shifted = rows_of("sweep", against="eval.input_scale=1").loc["icl eval.input_scale=2"]
    gap = shifted["mean_risk"] - rows.loc["icl", "mean_risk"]
    assert shifted["mean_risk_diff"] == pytest.approx(gap)


def test_a_searchs_winners_are_paired_whatever_was_searched(grid):
    store = Store("results")
    (request,) = store.requests()
    winners = [
        entry | {"cell": entry["name"].split()[0]}
        for entry in request.trials
        if entry["name"].startswith(("icl k=1", "cot_io k=2"))
    ]
    search = {"keys": ["task.k"], "samples": [{"cell": c} for c in ("icl", "cot_io", "cot_i")]}
    searched = dataclasses.replace(request, trials=winners, search=search)
    rows = tables.frame([Selection(store, searched)], "mode=icl").set_index("config")
    assert list(rows.index) == ["icl k=1", "cot_io k=2", "cot_i (no winner)"]
    gaps = [risks("cot_io", 2, seed)[4] - risks("icl", 1, seed)[4] for seed in range(3)]
    assert estimate(rows.loc["cot_io k=2"], "risk_at_N_diff") == interval(gaps)
    early = Selection(store, dataclasses.replace(searched, trials=[]))
    assert formats.text(tables.frame([early], "mode=icl")).count("no winner") == 3


def test_a_sweep_of_baselines_has_a_row_for_each(cli, tiny):
    cli("run", tiny("set: {mode: none}"))
    stored = pd.read_parquet("results/risks").query("probe == 'composed' and n == 4")
    expected = dict(zip(stored["predictor"], stored["risk"], strict=True))
    assert rows_of("sweep")["risk_at_N"].to_dict() == expected


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--against mode", "KEY=VALUE"),
        ("--against k=1", "did you mean 'task.k'"),
        ("--against mode=cot_i", "choose from icl, cot_io"),
        ("--at 5", "n = 4"),
        ("--at -1", "from 0"),
        ("--solved nan", "0 or more"),
    ],
)
def test_bad_options_are_refused(grid, cli, words, cause):
    status, out, err = cli("table", "grid", *words.split())
    assert (status, out, cause in err) == (2, "", True)


def test_every_format_holds_the_frames_numbers(grid, cli):
    def printed(*words):
        return cli("table", "grid.yaml", "--against=mode=icl", *words).out

    frame = load_table(sweep="grid", against="mode=icl")
    for read in (
        pd.read_csv(io.StringIO(printed("--format=csv"))),
        pd.DataFrame(json.loads(printed("--json"))),
    ):
        assert list(read) == list(frame)
        assert list(read["mean_risk_low"]) == pytest.approx(list(frame["mean_risk_low"]))
    for style, between in {"markdown": "|", "latex": "&", "text": "  "}.items():
        (line,) = (row for row in printed(f"--format={style}").split("\n") if "io k=2" in row)
        cells = [cell.strip() for cell in line.replace(r"$\pm$", "±").split(between) if "±" in cell]
        value, margin = map(float, cells[0].split("±"))
        row = frame.iloc[-1]
        assert [value, value + margin] == pytest.approx(estimate(row, "mean_risk")[::2], abs=1e-3)


def test_names_are_escaped_and_the_latex_compiles(grid):
    frame = load_table(sweep="grid", against="mode=icl")
    frame["config"] = ["[a] 5% & $x^2_{b}$ #~\\ <|>", "*b", "c", "d"]
    assert r"\<\|>" in formats.markdown(frame)
    assert r"{[}a] 5\% \& \$x\textasciicircum{}2\_\{b\}\$ \#" in formats.latex(frame)
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    opening = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("t.tex").write_text(f"{opening}\n{formats.latex(frame)}\n\\end{{document}}", "utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], check=True, input=b"")


def test_the_summary_is_capped_and_needs_no_plotting_library(grid, monkeypatch):
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['seaborn', 'matplotlib', 'scipy']))\n"
        "from cotsweep.report.tables import Store, summary\n"
        "print(ascii(summary(Store('results'), Store('results').requests())))"
    )
    assert b"cot_io k=2" in subprocess.check_output([sys.executable, "-c", code])
    monkeypatch.setattr(tables, "SUMMARY_ROWS", 3)
    text = tables.summary(Store("results"), Store("results").requests())
    assert ("cot_io k=1  3" in text, "cot_io k=2" in text, "more rows" in text) == (
        True,
        False,
        True,
    )
