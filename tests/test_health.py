import shutil
from pathlib import Path

import pytest
from helpers import ROOT

from cotsweep.store import Store
from cotsweep.store.health import diverged, faults

TRIAL, EVAL = "6dd41fa237b8e2f3", "bd2b60f45f246b28"


@pytest.fixture
def store():
    """The release's folder, with checkpoints, own code and an interrupted trial."""
    shutil.copytree(ROOT / "tests/release/results", "results")
    return Store("results")


@pytest.mark.parametrize(
    "folder", ["tests/release/results", "examples/recipe-results", "examples/fast-results"]
)
def test_released_folders_have_no_faults(folder):
    assert faults(Store(ROOT / folder)) == []


def test_every_file_that_is_cut_short_is_named(store):
    for file in [*Path("results").glob("*/**/*.*")]:
        whole, path = file.read_bytes(), file.relative_to("results").as_posix()
        file.write_bytes(whole[: len(whole) // 2])
        assert [(f.path, f.problem) for f in faults(store)] == [(path, "damaged")]
        file.write_bytes(whole)


@pytest.mark.parametrize("table", ["risks", "blocks", "history", "evals", "code"])
def test_every_deleted_file_is_named(store, table):
    owners = store.contents().owners
    for file in [*Path("results", table).iterdir()]:
        file.rename("aside")
        for found in (faults(store), faults(store, owners)):
            assert [str(fault) for fault in found] == [f"{table}/{file.name} is missing"]
        Path("aside").rename(file)


def test_owners_limit_what_is_read(store):
    Path(f"results/blocks/{TRIAL}-{EVAL}.parquet").write_bytes(b"")
    assert [(f.owner, f.evaluation) for f in faults(store, [TRIAL])] == [(TRIAL, EVAL)]
    assert faults(store, store.contents().owners - {TRIAL}) == []


def test_a_risk_that_ends_ten_times_as_high_has_diverged(cli, tiny):
    cli("run", tiny("grid: {train.lr: [0.001, 1000]}"))
    store = Store("results")
    calm, wild = store.requests()[0].trials
    assert diverged(store, [calm["id"], wild["id"], "0" * 16]) == {wild["id"]}
