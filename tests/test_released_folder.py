"""A folder that the first release wrote must load, draw and resume."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, snapshot, stored

import cotsweep
from cotsweep.config.settings import EvalConfig
from cotsweep.evaluation.prompts import evaluation_chunks


@pytest.fixture(autouse=True)
def _copied(_work_in_a_new_folder):
    shutil.copytree(ROOT / "tests/release", ".", dirs_exist_ok=True)


def test_it_loads_whole():
    rows = cotsweep.load("results", sweep="stored").sort_values(list(stored("results"))[:7])
    pd.testing.assert_frame_equal(
        rows[list(stored("results"))].reset_index(drop=True), stored("results"), check_dtype=False
    )
    assert cotsweep.load_history("results")["trial"].nunique() == 3


def test_its_models_give_their_stored_risks():
    rows = cotsweep.load("results").query("predictor == 'model' and probe == 'composed' and n == 4")
    assert len(rows) == 3
    for row in rows.itertuples():
        model = cotsweep.load_model("results", row.trial, code="own.py")
        ((chain, _),) = evaluation_chunks(model.trial.task, EvalConfig(prompts=20, examples=4))
        answers = model.predict([step[:, :4] for step in chain], chain[0][:, 4])
        risk = float((answers - chain[-1][:, 4]).square().mean()) / model.trial.task.d
        assert risk == pytest.approx(row.risk, rel=1e-4)


def test_it_resumes_where_it_stopped_draws_and_changes_no_stored_row(cli, steps):
    before = {p: data for p, data in snapshot("results").items() if p.suffix == ".parquet"}
    rows = {table: stored("results", table) for table in ("risks", "history")}
    blocks = pd.read_parquet("results/blocks")
    assert cli("run", "stored.yaml").status == 0
    assert [step for _, step in steps] == [5, 6, 7]
    # Only the baselines' files change: they gain those that the release did not have.
    changed = {path.name[:16] for path, _ in before.items() - snapshot("results").items()}
    assert changed <= {*blocks.query("predictor != 'model'")["trial"]}
    for table, old in (rows | {"blocks": blocks}).items():
        assert len(old.merge(pd.read_parquet(f"results/{table}"))) == len(old)
    assert [path.name for path in Path("results/requests").iterdir()] == ["stored.json"]
    assert pd.read_csv("results/figures/stored.csv")["seeds"].max() == 2
    cli("run", "stored.yaml", "--results=afresh")
    resumed, afresh = (
        cotsweep.load(folder).query("seed == 1")["risk"] for folder in ("results", "afresh")
    )
    assert list(resumed) == pytest.approx(list(afresh), rel=1e-3)
