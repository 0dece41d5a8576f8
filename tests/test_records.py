import dataclasses
import json
import shlex
import shutil
import tempfile
import warnings
from pathlib import Path

import pytest
from helpers import ROOT, TINY
from hypothesis import given
from hypothesis import strategies as st

import cotsweep
from cotsweep.engine.records import find_records, request_for, stale_note
from cotsweep.store import Store, lineages
from cotsweep.sweep import load_sweeps


def sweep_file(name, seeds=(0,), more=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(f"{TINY}seeds: {list(seeds)}\n{more}")
    return name


def record(file, results="results", overrides=(), scale=None):
    """What `run` stores of a sweep, without the training."""
    store = Store(results)
    store.create()
    return store.record(request_for(load_sweeps([file], scale, overrides)[0], store))


def sizes(results="results"):
    return sorted(len(request.trials) for request in Store(results).requests())


def follow(cli, message):
    """Runs the command that a message ends with."""
    words = shlex.split(message.strip().rpartition("with: ")[2])
    assert words[0] == "cotsweep"
    assert cli(*words[1:]).status == 0


def test_files_of_one_name_keep_their_own_records_and_figures(cli):
    cli("run", sweep_file("a/mine.yaml", [0]))
    first = Path("results/figures/mine.csv").read_text()
    assert "b/mine.yaml has not been run" in cli("figures", sweep_file("b/mine.yaml", [1])).err
    cli("run", "b/mine.yaml")
    assert cli("figures").out.count("Figure:") == 2
    assert "figures/mine.png" in cli("figures", "a/mine.yaml").out
    assert "figures/mine-" in cli("figures", "b/mine.yaml").out
    assert len(list(Path("results/figures").glob("*.csv"))) == 2
    assert first in [path.read_text() for path in Path("results/figures").glob("*.csv")]
    with pytest.warns(UserWarning, match="mixes 2 runs.*a/mine.yaml.*b/mine.yaml"):
        assert {*cotsweep.load_trials(sweep="mine")["seed"]} == {0, 1}
    assert {*cotsweep.load_trials(sweep="b/mine.yaml")["seed"]} == {1}


STEP = st.tuples(
    st.sampled_from("abc"), st.integers(1, 3), st.sampled_from(["top", "own", "absolute", "move"])
)


@given(st.lists(STEP, min_size=1, max_size=6))
def test_each_file_has_one_record_wherever_it_is_run_from(steps):
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        top, latest, slugs = Path(scratch), {}, {}
        results = top / "results"
        for index, (folder, seeds, how) in enumerate(steps):
            file = sweep_file(
                top / folder / "mine.yaml", [ord(folder) + 9 * n for n in range(seeds)]
            )
            if how == "move" and results.exists():
                (top / f"deep{index}").mkdir()
                results = results.rename(top / f"deep{index}/results")
            patch.chdir(file.parent if how == "own" else top)
            stored = record(file if how == "absolute" else file.relative_to(Path.cwd()), results)
            assert slugs.setdefault(folder, stored.slug) == stored.slug
            latest[stored.slug] = stored.trials
        assert {r.slug: r.trials for r in Store(results).requests()} == latest
        assert len(latest) == len(slugs)
        assert not any(top.name in path.read_text() for path in results.glob("requests/*"))


def test_a_project_that_moves_keeps_its_record():
    record(sweep_file("old/mine.yaml"), "old/results")
    Path("old").rename("new")
    record(sweep_file("new/mine.yaml", [0, 1]), "new/results")
    assert sizes("new/results") == [2]


@pytest.mark.parametrize("prefix", ["_ray_pkg_", "scratch"])
def test_a_job_in_a_new_directory_replaces_its_record(tmp_path, monkeypatch, prefix):
    for seeds in (1, 1, 2):
        job = Path(tempfile.mkdtemp(prefix=prefix, dir=tmp_path))
        monkeypatch.chdir(job)
        record(sweep_file("mine.yaml", range(seeds)), tmp_path / "results")
        monkeypatch.chdir(tmp_path)
        if prefix == "scratch":  # Ray keeps its copies for a while
            shutil.rmtree(job)
    assert sizes() == [2]


def test_a_released_record_notices_edited_code_and_is_replaced():
    shutil.copytree(ROOT / "tests/release", ".", dirs_exist_ok=True)
    store = Store("results")
    assert stale_note(store, store.requests()[0]) == ""
    Path("own.py").write_text(Path("own.py").read_text() + "\nEDITED = 1\n")
    assert "own.py changed" in stale_note(store, store.requests()[0])
    assert record(Path("stored.yaml").resolve()).slug == "stored"
    assert len(store.requests()) == 1


SPELLINGS = [
    ["train.lr=0.1", "train.lr=1e-1", " train.lr = 0.10"],
    ["mode=cot_io", "mode=CoT-I/O"],
    ["seeds=[1,2]", "seeds=[2, 1]"],
    ["task.d=4", "task.d=4.0"],
    ["task.k=3"],
]
OPTIONS = st.tuples(*map(st.sampled_from, SPELLINGS)).flatmap(st.permutations)


@given(OPTIONS, OPTIONS)
def test_options_in_any_order_and_spelling_are_one_run(first, second):
    with tempfile.TemporaryDirectory() as top:
        file = sweep_file(Path(top, "mine.yaml"))
        stored = record(file, top, first)
        assert find_records(Store(top), ["mine"], None, second) == [stored]
        assert record(file, top, second).slug == stored.slug
        assert len(Store(top).requests()) == 1


@pytest.mark.parametrize(
    "options", [["task.d=4", "task.kind=deep_linear"], ["train.lr=0.1", "train.lr=0.2"]]
)
def test_an_order_that_changes_the_trials_is_another_run(options):
    runs = [record(sweep_file("mine.yaml"), overrides=order) for order in (options, options[::-1])]
    assert runs[0].trials != runs[1].trials
    assert find_records(Store("results"), ["mine"], None, options) == runs[:1]


def test_set_picks_a_run_and_a_mix_is_warned_of(cli):
    for options in ([], ["--set", "train.lr=0.1"]):
        cli("run", sweep_file("mine.yaml"), *options)
    for load in (cotsweep.load, cotsweep.load_history, cotsweep.load_trials):
        with pytest.warns(UserWarning, match="mixes 2 runs.*train.lr=0.1"):
            load(sweep="mine")
        with warnings.catch_warnings(action="error"):
            assert {*load(sweep="mine", set={"train.lr": 0.1})["train.lr"].dropna()} == {0.1}
            assert 0.1 not in {*load(sweep="mine", set=[])["train.lr"]}
    with pytest.raises(cotsweep.InputError, match=r"train\.lr=0\.1"):
        cotsweep.load(sweep="mine", set=["train.lr=0.2"])


def test_figures_say_when_code_was_edited_without_running_it(cli):
    shutil.copy(ROOT / "tests/release/own.py", "own.py")
    text = "code: own.py\ngrid: {task.kind: [squares]}\n"
    Path("mine.yaml").write_text(TINY.replace("  task: {d: 3, k: 2}\n", "") + text)
    assert cli("run", "mine.yaml").status == 0
    for name in ("own.py", "mine.yaml"):
        Path(name).write_text(Path(name).read_text() + "# a comment\n")
    assert "changed" not in cli("figures").out
    Path("own.py").write_text(Path("own.py").read_text() + "open('ran', 'w').close()\n")
    assert "own.py changed" in cli("figures", "mine").out
    assert not Path("ran").exists()
    status, _, err = cli("figures", "mine.yaml")
    assert status == 2 and "not drawn" in err


def test_suggested_commands_work_as_printed(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("cotsweep.cli.figures.render_all", lambda *_: (["figure.png"], ""))
    scales = "scales: {laptop: {set: {train.steps: 2}}, tiny: {set: {train.steps: 3}}}\n"
    file, results = sweep_file(tmp_path / "my files/it's.yaml", more=scales), tmp_path / "a b"
    record(file, results, scale="paper")  # as written, though no --scale would mean laptop
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for words in ([], ["it's", "--scale", "tiny", "--set", "seeds=[1, 2]"]):
        status, _, err = cli("figures", *words, "--results", results)
        assert status == 2
        follow(cli, err)
        assert cli("figures", *words, "--results", results).status == 0
    assert "--scale tiny" in cli("figures", "it's", "--set", "seed=5", "--results", results).err


def test_later_fields_load_and_foreign_files_are_skipped():
    shutil.copytree(ROOT / "tests/release/results", "results")
    before, stored = cotsweep.load(), Path("results/requests/stored.json")
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"later": 1, "colour": 2}))
    shutil.copy(stored, "results/requests/stored-LAPTOP.json")
    Path("results/requests/folder.json").mkdir()
    Path("results/requests/package.json").write_text("[1]")
    for table in ("trials", "risks", "evals"):
        first = min(Path("results", table).iterdir())
        shutil.copy(first, first.with_stem(f"{first.stem} (conflicted copy)"))
    with pytest.warns(UserWarning) as caught:
        assert len(cotsweep.load(sweep="stored")) == len(before)
    said = " ".join(str(warning.message) for warning in caught)
    assert all(name in said for name in ("LAPTOP", "package.json", "conflicted copy"))


@pytest.mark.filterwarnings("ignore:left out")
def test_a_later_column_is_kept_and_a_later_lineage_is_passed_over():
    shutil.copytree(ROOT / "tests/release", ".", dirs_exist_ok=True)
    store, before = Store("results"), cotsweep.load()
    rows = store.read_file("risks", name := store.names("risks")[0])
    store.write_table("risks", name, rows.append_column("median", rows["risk"]))
    assert cotsweep.load().drop(columns="median").equals(before)
    trial = next(j.trial for j in load_sweeps(["stored.yaml"])[0].jobs if j.id[:4] == "6dd4")
    longer = dataclasses.replace(trial, train=dataclasses.replace(trial.train, steps=99))
    (note,) = Path("results/lineages").glob(f"*/{trial.id}.json")
    note.write_text(json.dumps(json.loads(note.read_text()) | {"later": 1}))
    assert lineages.ancestors(store, longer) == []


def test_a_sweep_with_diverged_trials_is_drawn_and_no_rerun_is_advised(cli, monkeypatch):
    shutil.copytree(ROOT / "tests/release/results", "results")
    monkeypatch.setattr("cotsweep.cli.figures.render_all", lambda *_: (["figure.png"], ""))
    for cause, advised in (("diverged: the loss turned nan", False), ("out of memory", True)):
        Store("results").note_failure("7bc1a4c1fc70302b", cause)
        _, out, err = cli("figures")
        assert "Figure:" in out
        assert ("cotsweep run" in err) == advised
