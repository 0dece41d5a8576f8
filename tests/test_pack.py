import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from helpers import ROOT, ROW_KEYS, snapshot, stored
from hypothesis import given
from hypothesis import strategies as st

import cotsweep
from cotsweep.store import Store, packed
from cotsweep.store.files import Files

RELEASED = ROOT / "tests/release/results"


def frames(folder):
    loaded = [cotsweep.load(folder, blocks=b, perturbed=True) for b in (False, True)]
    return [*loaded, cotsweep.load_history(folder), cotsweep.load_trials(folder)]


def assert_same(folder, expected):
    for found, wanted in zip(frames(folder), expected, strict=True):
        pd.testing.assert_frame_equal(found, wanted, check_exact=True)


@pytest.fixture
def two(cli, tiny):
    """A folder of two trials, with its frames."""
    cli("run", tiny("seeds: [0, 1]"))
    return frames("results")


def test_a_released_folder_packs_to_a_file_a_table_and_reads_the_same(cli):
    shutil.copytree(RELEASED, "results", ignore=shutil.ignore_patterns("running"))
    before, risks = frames("results"), stored("results")
    assert cli("pack").status == cli("pack").status == cli("check").status == 0
    assert {path.name for path in Path("results").glob("*/*.parquet")} == {"packed.parquet"}
    assert json.loads(Path("results/format.json").read_text()) == {"format": 2}
    assert_same("results", before)
    pd.testing.assert_frame_equal(stored("results"), risks)  # plain pandas


def test_readers_leave_it_packed_and_train_nothing(cli, two, steps):
    cli("pack")
    before = snapshot("results/risks")
    for words in ("plan", "status", "table", "figures", "run"):
        assert cli(words, "sweep.yaml").status == 0
    assert cli("report").status == cli("pull", "results", "copy").status == 0
    assert cotsweep.load_model("results", two[-1]["trial"][0]).period == 3
    assert (snapshot("results/risks"), steps) == (before, [])
    assert_same("copy", two)


@pytest.mark.parametrize("change", ["run", "rm", "pull"])
def test_a_change_unpacks_it_and_no_row_is_lost_or_doubled(cli, two, change):
    cli("run", "sweep.yaml", "--set=seeds=2", "--results=other")
    shutil.copytree("results", "loose")
    cli("pack")
    for folder in ("results", "loose"):
        words = {
            "run": ["sweep.yaml", "--set=seeds=2", f"--results={folder}"],
            "rm": [two[-1]["trial"][0], "--yes", f"--results={folder}"],
            "pull": ["other", folder],
        }
        assert cli(change, *words[change]).status == 0
    pd.testing.assert_frame_equal(stored("results"), stored("loose"))
    assert len(cotsweep.load_trials("results")) == (1 if change == "rm" else 3)
    assert json.loads(Path("results/format.json").read_text()) == {"format": 1}


def test_it_reads_the_same_after_every_write_of_packing_and_unpacking(cli, two, monkeypatch):
    looks = []

    def then_look(method):
        def changed(*arguments):
            method(*arguments)
            looks.append(cotsweep.load("results")[[*ROW_KEYS, "risk"]])

        return changed

    monkeypatch.setattr(Store, "each", lambda _, function, names: [*map(function, names)])
    for name in ("write", "delete"):
        monkeypatch.setattr(Files, name, then_look(getattr(Files, name)))
    cli("pack")
    Store("results").unpack()
    assert len(looks) > 30
    assert all(look.equals(two[0][[*ROW_KEYS, "risk"]]) for look in looks)


def test_damage_is_named_and_never_packed(cli, two):
    shutil.copytree("results", "other")
    (bad := next(Path("other/risks").iterdir())).write_bytes(b"PAR1")
    before, ended = snapshot("other"), cli("pack", "--results=other")
    assert (ended.status, bad.name in ended.err, snapshot("other")) == (2, True, before)
    cli("pack")
    pack = Path("results/risks/packed.parquet")
    pack.write_bytes(pack.read_bytes()[:-50])
    for words in (["check"], ["run", "sweep.yaml"], ["table", "sweep.yaml"]):
        ended = cli(*words)
        assert (ended.status, "risks/packed.parquet is damaged" in ended.err) == (1, True)
    pack.unlink()
    assert cli("run", "sweep.yaml").status == 0
    assert_same("results", two)


@given(st.lists(st.tuples(st.lists(st.integers(-(2**50), 2**50)), st.booleans()), min_size=1))
def test_any_files_come_back_even_empty_ones_and_those_with_a_later_column(files):
    members = {}
    for index, (values, is_later) in enumerate(files):
        later = {"novel": pa.array(["x"] * len(values), "string")} if is_later else {}
        members[f"risks/{index}.parquet"] = pa.table({"risk": pa.array(values, "float64"), **later})
    assert packed.from_pack(packed.to_pack(members)) == members
