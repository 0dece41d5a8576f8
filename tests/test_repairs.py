"""`run` rebuilds what a folder has lost, and adds what it has never had."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from helpers import assert_same_results, snapshot, stored

import cotsweep
from cotsweep.engine.worker import saved


def state(cli, *words):
    (trial, *_) = json.loads(cli("status", *words, "--json").out)["trials"]
    return trial["state"], trial["detail"]


@pytest.fixture
def trial(cli, tiny, steps):
    cli("run", tiny())
    shutil.copytree("results", "before")
    steps.clear()
    return next(Path("results/trials").iterdir()).stem


@pytest.mark.parametrize("harm", ["cut", "delete"])
def test_any_lost_table_is_named_and_rebuilt_without_training(cli, trial, steps, harm):
    tables = ("risks", "blocks", "history", "trials", "tasks", "evals")
    for table in tables:
        for path in Path("results", table).iterdir():
            path.write_bytes(path.read_bytes()[:200]) if harm == "cut" else path.unlink()
        assert state(cli)[0] != "done" or table == "tasks", table
        ended = cli("run", "sweep.yaml")
        assert (ended.status, steps) == (0, []), table
        assert f"{table}/" in ended.out or harm == "delete" or table == "evals", table
        assert state(cli) == ("done", "")
    assert_same_results("results", "before")
    assert stored("results", "risks").equals(stored("before", "risks"))
    pd.testing.assert_frame_equal(*(cotsweep.load(f, blocks=True) for f in ("results", "before")))


def test_probes_and_baselines_added_since_are_appended_and_stored_rows_stay(cli, trial, steps):
    for path in [*Path("results/risks").iterdir(), *Path("results/blocks").iterdir()]:
        rows = pq.read_table(path).filter(
            (pc.field("probe") != "y_zero") & (pc.field("predictor") != "ridge")
        )
        doubled = pc.add(rows["risk"], rows["risk"])  # recomputing these would show
        pq.write_table(rows.set_column(rows.schema.get_field_index("risk"), "risk", doubled), path)
    assert (cli("run", "sweep.yaml").status, steps) == (0, [])
    now, before = stored("results"), stored("before")
    is_new = (before["probe"] == "y_zero") | (before["predictor"] == "ridge")
    assert list(now["risk"]) == list(before["risk"].where(is_new, 2 * before["risk"]))
    assert set(cotsweep.load("results", blocks=True)["predictor"]) == set(before["predictor"])


def test_without_a_checkpoint_it_says_that_it_must_retrain_and_how(cli, trial, steps):
    shutil.rmtree("results/checkpoints")
    assert cli("run", "sweep.yaml").status == 0
    next(Path("results/risks").glob(f"{trial}*")).write_bytes(b"")
    ended = cli("run", "sweep.yaml")
    assert (ended.status, steps) == (1, [])
    remedy = ended.out.partition("trained again: first run cotsweep ")[2].splitlines()[0]
    assert cli(*remedy.split()).status == cli("run", "sweep.yaml").status == 0
    assert_same_results("results", "before")


def test_a_checkpoint_of_another_transformers_is_refused_in_one_line(cli, trial):
    (path,) = Path("results/checkpoints").rglob("*.pt")
    content = torch.load(path, weights_only=True) | {"transformers": "4.0.1"}
    content["model"]["backbone.h.0.attn.masked_bias"] = torch.zeros(())
    torch.save(content, path)
    before = snapshot("results/checkpoints")
    for words in (["inspect", trial], ["eval", "sweep.yaml", "--set=eval.seed=1"]):
        status, out, err = cli(*words)
        (line, *_) = [line for line in (out + err).splitlines() if "4.0.1" in line]
        assert (status, saved.TRANSFORMERS in line, "masked_bias" in line) == (1, True, True)
    assert snapshot("results/checkpoints") == before


def test_a_huge_risk_is_shown_as_diverged(cli, tiny):
    ended = cli("run", tiny("grid: {train.lr: [1000, 0.001]}"))
    assert state(cli)[0] == "diverged"
    assert "diverged" in ended.out


def test_a_trial_that_turned_nan_is_not_trained_again_nor_is_that_advised(cli, tiny, steps):
    cli("run", tiny("grid: {train.lr: [1e30, 0.001]}"))
    steps.clear()
    ended = cli("run", "sweep.yaml")
    assert (ended.status, steps, "diverged" in ended.out) == (1, [], True)
    assert "retries" not in ended.out
    assert Path("results/figures/sweep.png").exists()
