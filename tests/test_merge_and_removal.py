"""Folders here are cut from one small run, so that the properties need no training."""

import dataclasses
import json
import os
import shlex
import shutil
import socket
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pytest
from conftest import call
from helpers import ROOT, TINY, snapshot
from hypothesis import given, settings
from hypothesis import strategies as st

import cotsweep
from cotsweep.store import Store
from cotsweep.store.health import faults
from cotsweep.store.merge import merge
from cotsweep.store.removal import plan_removal

SEEDS = st.sets(st.integers(0, 2), min_size=1)
RELEASE = ROOT / "tests/release"
FINISHED, UNFINISHED, EVAL = "6dd41fa237b8e2f3", "7bc1a4c1fc70302b", "bd2b60f45f246b28"


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """Three seeds, each with two evaluations."""
    top = tmp_path_factory.mktemp("pool")
    (top / "mine.yaml").write_text(TINY + "grid: {eval.seed: [0, 1]}\nseeds: [0, 1, 2]")
    assert call("run", top / "mine.yaml", "--results", top / "results").status == 0
    return top / "results"


@pytest.fixture
def released():
    shutil.copytree(RELEASE, ".", dirs_exist_ok=True)
    return Store("results")


def part(whole, seeds, evals=2, name="mine"):
    trials = [whole.trials[seed] | {"evals": whole.trials[seed]["evals"][:evals]} for seed in seeds]
    return dataclasses.replace(whole, sweep=name, trials=trials, origin=None, file="")


def cut(pool, folder, *parts):
    """A folder with only these parts' trials, each part given as the arguments of `part`."""
    store = Store(shutil.copytree(pool, folder))
    (whole,) = store.requests()
    whole = store.record(dataclasses.replace(part(whole, range(3)), sweep="whole"))
    store.forget(dataclasses.replace(whole, sweep="mine"))
    for arguments in parts:
        store.record(part(whole, *arguments))
    plan_removal(store, [whole], ()).apply(store)
    return store


def retrain(store):
    """Makes every trial another training, as another processor would."""
    for trial in store.names("trials"):
        changes = [("history", trial, "risk"), ("trials", trial, "seconds")]
        changes += [("risks", name, "risk") for name in store.names("risks") if trial in name]
        for table, name, column in changes:
            rows = store.read_file(table, name)
            values = pa.array(rows[column].to_numpy() + 1e-6)
            index = rows.column_names.index(column)
            store.write_table(table, name, rows.set_column(index, column, values))
        for file in Path(store.files.root, "checkpoints", trial).iterdir():
            file.rename(file.with_stem(file.stem + "0"))


def files_of(store, trial):
    root = Path(store.files.root)
    return {p.relative_to(root): data for p, data in snapshot(root).items() if trial in str(p)}


def beat(store, trial):
    note = {"host": socket.gethostname(), "pid": os.getpid(), "time": time.time()}
    store.write_json(f"running/{trial}.json", note)


@pytest.mark.filterwarnings("ignore:sweep=", "ignore:left out")
@settings(max_examples=10)
@given(SEEDS, SEEDS, st.integers(1, 2), st.booleans())
def test_a_merge_loses_nothing_mixes_nothing_and_may_be_repeated(pool, mine, theirs, evals, models):
    with tempfile.TemporaryDirectory() as top:
        target, source = cut(pool, f"{top}/a", (mine, evals)), cut(pool, f"{top}/b", (theirs,))
        retrain(source)
        expected = {t: files_of(side, t) for side in (source, target) for t in side.names("trials")}
        own = target.names("trials")
        merge(source, target, models)
        assert {*cotsweep.load_trials(f"{top}/a", sweep="mine")["seed"]} == mine | theirs
        for trial, files in expected.items():
            if not models and trial not in own:
                files = {p: data for p, data in files.items() if p.suffix == ".parquet"}
            assert files_of(target, trial) == files
        assert faults(target) == []
        assert merge(source, target, models).copied == {}


def test_one_training_on_both_sides_pools_its_evaluations(pool):
    target = cut(pool, "a", ([0], 1))
    merge(cut(pool, "b", ([0], 2)), target)
    assert len(target.names("risks")) == 4


def test_a_finished_trial_replaces_a_begun_one_whole(pool):
    target, source = cut(pool, "a", ([0],)), cut(pool, "b", ([0], 1))
    (trial,) = target.names("trials")
    retrain(target)
    Path(f"a/trials/{trial}.parquet").unlink()
    for file in Path("a/checkpoints", trial).iterdir():
        file.rename(file.with_name("000000002-00.pt"))
    merge(source, target, checkpoints=True)
    assert files_of(target, trial) == files_of(source, trial)


def test_running_my_file_leaves_a_pulled_record_of_its_name(cli, released):
    cli("pull", "results", "mine")
    Path("stored.yaml").write_text(TINY + "grid: {mode: [none]}")
    cli("run", "stored.yaml", "--results", "mine")
    assert len(Store("mine").requests()) == 2


def test_pull_mends_damage_and_never_copies_it(cli, released):
    cli("pull", "results", "copy", "--checkpoints")
    risks, blocks = (f"{table}/{FINISHED}-{EVAL}.parquet" for table in ("risks", "blocks"))
    for path in (f"copy/{risks}", f"results/{blocks}", "results/trials/notes.parquet"):
        Path(path).write_bytes(b"PAR1")
    status, _, err = cli("pull", "results", "copy")
    assert status == 0 and "not copied: results/trials/notes.parquet is foreign" in err
    assert cli("pull", "results", "new").status == 1
    assert faults(Store("copy")) == []
    assert Store("copy").checkpoints(UNFINISHED).newest_first()
    assert [str(fault) for fault in faults(Store("new"))] == [f"{blocks} is missing"]


@settings(max_examples=10)
@given(SEEDS, SEEDS, st.integers(1, 2), st.integers(0, 30))
def test_removal_spares_other_sweeps_and_may_be_interrupted(pool, going, staying, evals, done):
    with tempfile.TemporaryDirectory() as top:
        store = cut(pool, f"{top}/a", (going, 2, "going"), (staying, evals, "staying"))
        before = cotsweep.load(f"{top}/a", sweep="staying")

        def planned():
            return plan_removal(store, [r for r in store.requests() if r.sweep == "going"], ())

        for path in list(planned().files)[:done]:
            store.files.delete(path)
        assert faults(store) == []
        planned().apply(store)
        assert faults(store) == []
        assert cotsweep.load(f"{top}/a", sweep="staying").equals(before)
        assert len(store.names("trials")) == len(store.paths("checkpoints")) == len(staying)


def test_rm_shows_first_and_then_leaves_nothing(cli, released):
    before = snapshot("results")
    shown = cli("rm", "stored.yaml").out
    assert "kB" in shown and snapshot("results") == before
    assert cli(*shlex.split(shown.rpartition("with: cotsweep")[2])).status == 0
    assert [path.name for path in snapshot("results")] == ["format.json"]


def test_rm_spares_what_runs_or_is_shared(cli, pool):
    store = cut(pool, "results", ([0, 1], 2, "one"), ([1, 2], 2, "two"))
    first, shared = (trial["id"] for trial in store.requests()[0].trials)
    assert "used by one, two" in cli("rm", shared[:8], "--yes").out
    beat(store, first)
    assert "running" in cli("rm", "one", "--yes").out
    assert (len(store.names("trials")), len(store.requests())) == (3, 2)
    store.files.delete(f"running/{first}.json")
    cli("rm", first[:8], "--yes")
    assert first not in store.names("trials")


def test_rm_takes_a_list_of_sweeps(cli):
    cli("pull", ROOT / "examples/fast-results", "results")
    assert cli("rm", "paper", "--yes").status == 0
    assert {record.sweep for record in Store("results").requests()} == {
        "headline",
        "hard",
        "longer",
    }
    assert faults(Store("results")) == []


def test_rm_refuses_unknown_names_and_unreadable_records(cli, released):
    assert "did you mean 'stored'" in cli("rm", "storde", "--yes").err
    assert cli("rm", "stored", "--scale", "fast", "--yes").status == 2
    Path("results/requests/other.json").write_text('{\n "sweep": "oth')
    assert "what its sweep uses is unknown" in cli("rm", "stored", "--yes").err
    assert len(released.names("trials")) == 3


def test_prune_says_what_is_lost_and_keeps_work(cli, released):
    (newest,) = Path("results/checkpoints", UNFINISHED).iterdir()
    shutil.copy(newest, newest.with_name("000000001-00.pt"))
    newest.with_name("000000007-00.pt").write_bytes(b"PK")
    Path(f"results/blocks/{FINISHED}-{EVAL}.parquet").unlink()
    beat(released, "453a6b6aee5732e1")
    before = snapshot("results")
    assert "weights of 1 finished model" in cli("prune").out
    assert snapshot("results") == before
    cli("prune", "--yes")
    left = [*Path("results/checkpoints").glob("*/*")]
    assert sorted(p.parent.name for p in left) == ["453a6b6aee5732e1", FINISHED, UNFINISHED]
    assert newest in left


def test_check_says_what_mends_each_fault(cli, released):
    Path("results/risks/mine.parquet").touch()
    assert cli("check").status == 0
    Path(f"results/risks/{FINISHED}-{EVAL}.parquet").write_bytes(b"PAR1")
    assert "from the checkpoint: cotsweep run stored.yaml" in cli("check").out
    assert (cli("run", "stored.yaml").status, cli("check").status) == (0, 0)
    Path(f"results/risks/{FINISHED}-{EVAL}.parquet").write_bytes(b"PAR1")
    shutil.rmtree("results/checkpoints")
    status, out, _ = cli("check", "--json")
    damaged, foreign = json.loads(out)["faults"]
    assert (status, damaged["rebuildable"], foreign["problem"]) == (1, False, "foreign")
    released.record(dataclasses.replace(released.requests()[0], sweep="other", time=0))
    for command in damaged["command"].split(" && "):
        assert cli(*shlex.split(command)[1:]).status == 0
    assert cli("check").status == 0 and released.has("trials", FINISHED)


@pytest.mark.filterwarnings("ignore:left out")
@pytest.mark.parametrize("table", ["evals", "blocks"])
def test_load_names_a_deleted_file(released, table):
    (file := min(Path("results", table).iterdir())).unlink()
    with pytest.raises(OSError, match=f"{file.name} is missing"):
        cotsweep.load(blocks=True)
