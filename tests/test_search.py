"""Searches, with the worker in this process. `test_search_processes.py` uses real ones."""

import json
import math
import random
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, snapshot

import cotsweep
from cotsweep.engine.runners import tune_algorithms
from cotsweep.evaluation.prompts import evaluation_chunks
from cotsweep.store import Store
from cotsweep.store.samples import Sample
from cotsweep.sweep import load_sweeps
from cotsweep.sweep.space import Asha
from cotsweep.training.trainer import Trainer

SPACE = "search:\n  space: {train.lr: {loguniform: [1e-4, 1e-1]}, train.batch: {choice: [4, 8]}}\n"
ASHA = "  scheduler: {grace_period: 0.34, reduction_factor: 3, margin: 0}\n"


@pytest.fixture
def search(tiny):
    return lambda options="", more="": tiny(SPACE + options + more)


@pytest.fixture
def taken(monkeypatch):
    """How often each (trial, step) was trained."""
    counts, train_step = Counter(), Trainer.train_step

    def counted(trainer):
        loss = train_step(trainer)
        counts[trainer.trial.id, trainer.step] += 1
        return loss

    monkeypatch.setattr(Trainer, "train_step", counted)
    return counts


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr("cotsweep.cli.figures.redraw", lambda *_: ([], []))


def samples(results="results", **options):
    return cotsweep.load_samples(results, **options)


def test_each_cell_is_ranked_on_validation_prompts_and_reported_on_fresh_seeds(cli, search):
    sweep = search("  num_samples: 3\n  confirm: 2\n", "grid: {mode: [icl, cot_io]}\nseeds: [1]")
    planned = json.loads(cli("plan", sweep, "--json").out)["samples"]
    assert cli("run", sweep).status == 0
    found = samples()
    assert list(found["trial"]) == [sample["trial"] for sample in planned]
    assert list(found["cell"]) == ["icl"] * 3 + ["cot_io"] * 3
    cell = load_sweeps([sweep])[0].cells[1]
    ranked, reported = cell.ranked_jobs(cell.example)[0], cell.jobs(cell.example)[0]
    ((chain, _),), ((other, _),) = (
        evaluation_chunks(job.trial.task, job.evals[0]) for job in (ranked, reported)
    )
    assert not np.isin(chain[0], other[0]).any()
    for row in found.query("cell == 'cot_io'").itertuples():
        answers = cotsweep.load_model("results", row.trial).rollout(chain).y.detach()
        assert row.score == pytest.approx(float((answers - chain[-1])[:, 1:].square().mean()) / 3)
    winners = found.loc[found.groupby("cell")["score"].idxmin()]
    assert set(found.query("winner")["trial"]) == set(winners["trial"])
    models = cotsweep.load("results").query("predictor == 'model'")
    assert set(zip(models["mode"], models["train.lr"], models["seed"], strict=True)) == {
        (row["cell"], row["train.lr"], seed) for _, row in winners.iterrows() for seed in (0, 2)
    }
    table = cotsweep.table("results", sweep="sweep", against="mode=icl")
    assert (list(table["seeds"]), table["mean_risk_diff"].notna().sum()) == ([2, 2], 1)
    assert {path.name for path in Path("results/figures").glob("*.png")} == {
        "sweep.png",
        "sweep-search.png",
    }
    assert cli("check").status == cli("report").status == 0
    assert next(Path("results").glob("*.html")).read_text().count("<img") == 2


def test_a_pruned_trial_keeps_its_work_and_goes_on_for_a_later_sweep(
    cli, search, tiny, taken, undrawn
):
    cli("run", search("  num_samples: 6\n" + ASHA))
    pruned = samples().query("state == 'pruned'")
    assert 0 < len(pruned) < 6
    assert Counter(trial for trial, _ in taken) == dict(samples()[["trial", "steps"]].to_numpy())
    states = {t["id"]: t["state"] for t in json.loads(cli("status", "--json").out)["trials"]}
    assert states == dict(samples()[["trial", "state"]].to_numpy())
    one = pruned.iloc[0]
    history = cotsweep.load_history("results", sweep="sweep", unfinished=True)
    curve = history.query("trial == @one.trial and step == 2 and probe == 'composed' and n > 0")
    assert curve["risk"].mean() == pytest.approx(one["score"])
    assert set(curve["train.lr"]) == {one["train.lr"]}
    assert one["trial"] not in set(cotsweep.load_history("results")["trial"])

    later = tiny(
        f"set: {{train.lr: {one['train.lr']}, train.batch: {one['train.batch']}}}", "b.yaml"
    )
    cli("run", later)
    assert (set(taken.values()), (one["trial"], 6) in taken) == ({1}, True)
    cli("run", later, "--results=afresh")
    pd.testing.assert_frame_equal(*(cotsweep.load(f, sweep="b") for f in ("results", "afresh")))


@pytest.mark.parametrize("algorithm", ["random", "optuna"])
def test_a_search_killed_ten_times_has_its_samples_and_trains_none_twice(
    cli, search, taken, undrawn, monkeypatch, algorithm
):
    sweep = search(
        f"  num_samples: 6\n  search_alg: {algorithm}\n{ASHA}", "grid: {mode: [icl, cot_i]}"
    )
    dice, write = random.Random(0), Store("results").files.__class__.write
    for _ in range(10):
        writes = iter(range(dice.randrange(6, 14)))

        def dying(files, name, content, writes=writes):
            write(files, name, content)
            if next(writes, None) is None:
                raise SystemExit  # nothing catches it, and nothing more is written

        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr("cotsweep.store.files.Files.write", dying)
            cli("run", sweep, "--checkpoint-seconds=0")
    assert cli("run", sweep).status == 0
    found = samples()
    assert (found["cell"].value_counts().tolist(), found["trial"].nunique()) == ([6, 6], 12)
    assert set(found["state"]) == {"done", "pruned"}
    assert {trial for trial, _ in taken} == set(found["trial"])
    assert set(taken.values()) == {1}


def test_more_samples_add_to_a_search_and_stored_trials_are_shared(cli, search, taken, undrawn):
    cli("run", search("  num_samples: 2\n"))
    first = list(samples()["trial"])
    assert cli("run", "sweep.yaml", "--set=search.num_samples=4").status == 0
    assert list(samples(set=["search.num_samples=4"])["trial"][:2]) == first
    cli("run", search("  num_samples: 4\n  metric: risk_at_4\n" + ASHA))
    assert (len(taken), set(taken.values())) == (4 * 6, {1})
    assert set(samples(set=[])["state"]) == {"done"}


def test_a_sample_that_diverges_is_a_bad_result_and_a_small_space_ends_early(cli, tiny, undrawn):
    sweep = tiny("search: {space: {train.lr: {choice: [1e30, 1000, 0.01]}}, search_alg: optuna}")
    assert cli("run", sweep).status == cli("run", sweep).status == 0
    found = samples().set_index("train.lr")
    assert dict(found["state"]) == {1e30: "diverged", 1000: "diverged", 0.01: "done"}
    assert list(found.index[found["winner"]]) == [0.01]
    ended = cli("run", tiny("search: {space: {train.lr: {choice: [1e30]}}}"))
    assert (ended.status, "none of its samples" in ended.out) == (1, True)


def test_a_sample_that_fails_is_shown_and_tried_again(cli, search, undrawn, monkeypatch):
    sweep, step = search("  num_samples: 4\n"), Trainer.train_step
    with monkeypatch.context() as patch:
        patch.setattr(
            Trainer, "train_step", lambda t: step(t) if t.trial.train.batch == 4 else 1 / 0
        )
        ended = cli("run", sweep)
    assert (ended.status, "batch=8: ZeroDivisionError" in ended.out) == (1, True)
    assert set(samples()["state"]) == {"done", "failed"}
    assert (cli("run", sweep).status, set(samples()["state"])) == (0, {"done"})


def test_several_seeds_are_averaged_and_a_metric_picks_its_curve(cli, search, undrawn):
    metric = "  num_samples: 1\n  metric: {probe: per_layer, layer: 1, first: 2, last: 3}\n"
    cli("run", search(metric, "seeds: [5, 6]"))
    validation = pd.read_parquet("results/evals").query("config.str.contains('validation')")["eval"]
    rows = pd.read_parquet("results/risks").query(
        "probe == 'per_layer' and layer == 1 and 2 <= n <= 3"
    )
    rows = rows[rows["eval"].isin(validation)]
    assert (len(rows), samples()["score"].item()) == (4, pytest.approx(rows["risk"].mean()))


@pytest.mark.parametrize(
    "more",
    [
        "grid: {mode: [icl, cot_io], eval.noise: [0, 0.5]}\nset: {task.widths: [2, 3]}",
        "grid: {task.kind: [deep_linear, squares], backbone.kind: [gru]}\ncode: lib/own.py",
    ],
)
def test_best_trains_nothing_and_writes_exactly_the_winners(cli, write, taken, undrawn, more):
    write((ROOT / "tests/release/own.py").read_text(), "lib/own.py")
    options = "  num_samples: 2\n  confirm: 2\npin: {train.steps: 3, eval.prompts: 20}\n"
    sweep = write(f"include: base\n{SPACE}{options}{more}")
    assert "no results" in cli("best", sweep).err
    cli("run", sweep, "--scale=smoke")
    before, trained = snapshot("results"), len(taken)
    Path("out").mkdir()
    assert "fresh seeds" in cli("best", sweep, "--write=out/best.yaml").out
    cells = json.loads(cli("best", sweep, "--json").out)["cells"]
    assert [cell["trials"][0] for cell in cells] == list(samples().query("winner")["trial"])
    assert (snapshot("results"), len(taken)) == (before, trained)
    (record,) = Store("results").requests()
    for scale in ("paper", "laptop"):
        jobs = load_sweeps(["out/best.yaml"], default_scale=scale)[0].jobs
        assert {(j.id, e.id) for j in jobs for e in j.evals} == {*record.wanted(baselines=False)}
    assert cli("best", sweep, "--write", sweep).status == 2
    assert "no winner yet" in cli("best", sweep, "--set=search.num_samples=3", "--write=x").err


def test_a_search_is_pulled_and_removed_with_its_samples(cli, search, undrawn):
    cli("run", search("  num_samples: 4\n" + ASHA))
    assert cli("pull", "results", "copy").status == 0
    assert cli("best", "sweep.yaml", "--results=copy").out == cli("best", "sweep.yaml").out
    assert cli("rm", "sweep", "--yes").status == 0
    assert {path.parent.name for path in snapshot("results")} <= {"results", "evals"}


def test_plan_gives_a_range_and_set_takes_a_field_out_of_the_space(cli, search):
    sweep = search("  scheduler: asha\n", "set: {train.steps: 4000, train.lr: 0.5}")
    found = json.loads(cli("plan", sweep, "--json").out)
    assert found["left"]["least_seconds"] == pytest.approx(found["left"]["seconds"] / 4, rel=0.02)
    assert found["notes"] == [
        "tiny.yaml:4: the search replaces train.batch",
        "sweep.yaml:5: the search replaces train.lr",
    ]
    assert " to " in cli("plan", sweep).out.splitlines()[-1]
    narrowed = json.loads(cli("plan", sweep, "--json", "--set=train.lr=0.1").out)["samples"]
    assert sorted(s["values"].popitem() for s in narrowed) == [("train.batch", b) for b in (4, 8)]
    assert not Path("results").exists()


@pytest.mark.parametrize(
    "domain",
    [
        "train.lr: {uniform: [0, 2]}",
        "train.lr: {loguniform: [1e-4, 1]}",
        "train.warmup: {randint: [1, 5]}",
        "train.warmup: {lograndint: [1, 9]}",
    ],
)
def test_random_draws_follow_tunes_distributions(write, domain):
    search = load_sweeps([write(f"search: {{space: {{{domain}}}}}")])[0].cells[0].search
    ((key, theirs),) = tune_algorithms.tune_space(search).items()
    ours = np.array([search.random_values(index, 0)[key] for index in range(4000)])
    drawn = np.array(theirs.sample(size=4000, random_state=0))
    for level in np.quantile(drawn, [0, 0.1, 0.3, 0.5, 0.7, 0.9, 1]):
        assert (ours <= level).mean() == pytest.approx((drawn <= level).mean(), abs=0.04)


def test_optuna_learns_from_the_stored_samples(write):

    text = "search: {space: {train.lr: {loguniform: [1e-6, 1]}}}"
    search = load_sweeps([write(text)])[0].cells[0].search
    rates = np.logspace(-6, 0, 25)
    stored = [
        Sample(i, {"train.lr": lr}, [], "done", score=abs(math.log10(lr) + 2))
        if lr < 0.1
        else Sample(i, {"train.lr": lr}, [], "diverged")
        for i, lr in enumerate(rates)
    ]
    proposed = [
        tune_algorithms.optuna_values(search, stored, 25 + i, 0)["train.lr"] for i in range(9)
    ]
    assert all(1e-3 < rate < 0.1 for rate in proposed)


def test_asha_stops_the_laggards_but_nobody_on_a_plateau():
    assert Asha().rungs == [0.25]
    assert Asha(grace_period=0.125, reduction_factor=2).rungs == [0.125, 0.25, 0.5]
    stops = [tune_algorithms.asha_stops(Asha(), [0.5, 0.7, 0.9, 1, 1], s) for s in (0.6, 0.8)]
    assert stops == [False, True]  # the best quarter ends at 0.7
    plateau = [0.99, 1, 1, 1.005]
    assert not tune_algorithms.asha_stops(Asha(), plateau, 1.01)
    assert tune_algorithms.asha_stops(Asha(margin=0), plateau, 1.01)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{num_samples: 3}", "needs a 'space'"),
        ("{space: {train.lr: [1, 2]}}", "needs one of choice"),
        ("{space: {train.lr: {logunifrom: [1, 2]}}}", "'loguniform'"),
        ("{space: {train.lr: {loguniform: [0, 2]}}}", "0 < low"),
        ("{space: {train.lr: {uniform: [2, 1]}}}", "low < high"),
        ("{space: {train.batch: {uniform: [1, 8]}}}", "randint"),
        ("{space: {train.beta1: {uniform: [0, 2]}}}", "at most"),
        ("{space: {train.rate: {choice: [1]}}}", "unknown key"),
        ("{space: {task: {k: {choice: [1, 2]}}}}", "under 'grid'"),
        ("{space: {model.heads: {choice: [3, 5]}}}", "not a multiple"),
        ("{SPACE, samples: 3}", "'num_samples'"),
        ("{SPACE, scheduler: hyperband}", "asha"),
        ("{SPACE, scheduler: {grace_period: 100}}", "at most"),
        ("{SPACE, metric: accuracy}", "mean_risk"),
        ("{SPACE, metric: risk_at_99}", "largest n"),
        ("{SPACE, metric: {probe: nothing}}", "composed"),
        ("{SPACE, metric: {layer: 1}}", "no such layer"),
    ],
)
def test_a_bad_search_is_refused_with_its_cause(cli, tiny, text, words):
    text = text.replace("SPACE", "space: {train.lr: {choice: [1]}}")
    status, _, err = cli("run", tiny(f"search: {text}"))
    assert (status, Path("results").exists()) == (2, False)
    assert err.startswith("cotsweep: sweep.yaml")
    assert words in err


def test_without_ray_a_random_search_runs_and_the_rest_says_why_not(
    cli, search, undrawn, monkeypatch
):
    for name in [name for name in sys.modules if name.partition(".")[0] == "ray"]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, tune_algorithms.__name__)
    status, _, err = cli("run", search("  num_samples: 2\n  scheduler: asha\n"))
    assert (status, "need Ray installed" in err) == (2, True)
    assert cli("run", "sweep.yaml", *err.partition("use ")[2].split()).status == 0


def test_python_runs_a_mapping_and_its_outcome_leads_to_the_results(cli, search, undrawn):
    cli("run", search("  num_samples: 2\n"))
    space = {
        "train.lr": {"loguniform": (1e-4, np.float64(0.1))},
        "train": {"batch": {"choice": range(4, 9, 4)}},
    }
    sweep = {"name": "inline", "include": "tiny.yaml", "search": {"space": space, "num_samples": 2}}
    outcome = cotsweep.run(sweep, runner="local")
    assert list(outcome.samples()["trial"]) == list(samples(sweep="sweep")["trial"])
    pd.testing.assert_frame_equal(outcome.risks(), cotsweep.load("results", sweep="inline"))
    pd.testing.assert_frame_equal(outcome.table(), cotsweep.table("results", sweep="inline"))
    with pytest.raises(cotsweep.InputError, match="'grid'"):
        cotsweep.run({"gird": {"mode": ["icl"]}})
