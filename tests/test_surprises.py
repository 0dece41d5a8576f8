"""Where a sweep would do something other than its file seems to say, cotsweep says so."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from helpers import COMMAND

import cotsweep
from cotsweep.sweep import load_sweeps
from cotsweep.training.trainer import Trainer


def trials(name, *overrides):
    return [job.trial for job in load_sweeps([name], "smoke", overrides)[0].jobs]


def notes(cli, *words):
    return json.loads(cli("plan", *words, "--scale=smoke", "--json").out)["notes"]


def test_each_own_value_that_a_scale_replaces_is_named_and_the_trials_stay(cli, write):
    write("include: base\nset:\n  train.lr: 0.5\n  task.k: 7\n  task.d: 3\n  train.noise: 0.1")
    assert notes(cli, "sweep.yaml") == [
        "sweep.yaml:3: the scale 'smoke' replaces train.lr = 0.5 by 0.008; 'pin:' would keep it",
        "sweep.yaml:4: the scale 'smoke' replaces task.k = 7 by 2; 'pin:' would keep it",
    ]
    assert [(t.train.lr, t.task.k) for t in trials("sweep.yaml")] == [(0.008, 2)]
    for command in ("plan", "run"):
        assert "replaces task.k = 7" in cli(command, "sweep.yaml", "--scale=smoke").out
    assert len(notes(cli, "sweep.yaml", "--set=train.lr=0.1")) == 1
    assert notes(cli, "paper") == []


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("include: fig5\ngrid: {task.k: [5, 6]}", "task.k = 5, 6 by 1, 2, 3"),
        ("include: base\nset: {task.widths: [3, 5]}", "task.widths = [3,5]"),
        ("include: base\nset: {model.size: 7/2/16}", "model.layers = 7 by 2"),
        ("include: base\nset: {eval.prompts: 99}", "eval.prompts = 99 by 40"),
        ("include: base\ngrid: {task.k: [5, 6]}\npin: {task.k: 7}", "the pin at sweep.yaml:3"),
    ],
)
def test_swept_rival_and_shorthand_values_are_named_too(cli, write, text, note):
    (found,) = notes(cli, write(text))
    assert note in found


def test_a_pin_beats_the_scale_is_inherited_and_gives_way_to_set(cli, write):
    write("include: base\npin: {train.lr: 0.5, task: {k: 7}}", "pinned.yaml")
    write("include: pinned.yaml\npin: {task.k: 9}")
    assert [(t.train.lr, t.task.k, t.task.d) for t in trials("sweep.yaml")] == [(0.5, 9, 3)]
    assert trials("sweep.yaml", "train.lr=0.25")[0].train.lr == 0.25
    assert notes(cli, "sweep.yaml") == []


@pytest.mark.parametrize("text", ["0,1,2", "0, 1, 2", "0 1 2", "[0,1,2]"])
def test_seeds_may_be_listed_without_brackets(write, text):
    assert [t.seed for t in trials(write(f"seeds: {text}"))] == [0, 1, 2]
    assert [t.seed for t in trials(write("seeds: 7"), f"seeds={text}")] == [0, 1, 2]


@pytest.mark.parametrize("setting", ["task.k=4,8", "seed=0,1", "seeds=1,000", "train.lr=0,5"])
def test_other_commas_get_a_hint_that_shows_a_list(cli, setting):
    status, _, err = cli("plan", "fig4", "--set", setting)
    assert (status, "[4, 8]" in err, "decimal point" in err) == (2, True, True)


def test_a_tilde_is_expanded_in_every_path(cli, tiny, write, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write((Path(__file__).parent / "release/own.py").read_text(), "home/own.py")
    tiny()
    Path("tiny.yaml").rename("home/common.yaml")
    write("include: ~/common.yaml\ncode: ~/own.py\nset: {task.kind: squares}", "home/mine.yaml")
    assert cli("run", write("sweeps: [~/mine.yaml]"), "--results", "~/out").status == 0
    assert cli("figures", "~/mine.yaml", "--results", "~/out").status == 0
    (trial,) = cotsweep.load_trials("~/out")["trial"]
    assert cotsweep.load_model("~/out", trial, code="~/own.py").trial.task.kind == "squares"
    assert not Path("~").exists()


@pytest.mark.parametrize("command", ["plan", "run"])
@pytest.mark.parametrize(
    ("setting", "field"),
    [
        ("model.width=100000", "model.width"),
        ("model.layers=1e9", "model.layers"),
        ("train.batch=1e12", "train.batch"),
        ("task.d=100000", "the task's widths"),
        ("task.k=100000", "the task's widths"),
        ("train.examples=1e9", "examples"),
    ],
)
def test_what_cannot_fit_in_memory_is_refused(cli, write, command, setting, field):
    status, _, err = cli(command, write("set: {mode: cot_io}"), "--set", setting)
    assert (status, Path("results").exists()) == (2, False)
    assert all(words in err for words in ("needs at least", "GB", "this machine has", field)), err


def test_python_calls_name_a_wrong_argument_and_take_none_for_none(cli, tiny):
    with pytest.raises(cotsweep.InputError, match=r"'scal'.*'scale'"):
        cotsweep.run(tiny(), scal="smoke")
    with pytest.raises(cotsweep.InputError, match="max_concurrent must be a number"):
        cotsweep.run("sweep.yaml", max_concurrent="2")
    with pytest.raises(cotsweep.InputError, match="argument of its own"):
        cotsweep.run(["sweep.yaml"])
    cli("run", "sweep.yaml")
    (trial,) = cotsweep.run("sweep.yaml", set=None, scale=None, cpus_per_trial=None).trials
    assert cotsweep.load_model("results", trial, code=None).trial.id == trial


@pytest.mark.parametrize(
    "shell", ['"$@" | head -0', '"$@" >&-', '"$@" >/dev/full 2>&1', 'PYTHONIOENCODING=ascii "$@"']
)
def test_trouble_with_the_output_never_stops_a_run(cli, tiny, shell):
    if "/dev/full" in shell and not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    sweep = tiny("", "é.yaml")
    if "head" not in shell:  # one case trains; the others need only draw
        cli("run", sweep)
        next(Path("results/figures").glob("*.png")).unlink()
    words = ["bash", "-o", "pipefail", "-c", shell, "sh", *COMMAND, "run", sweep, "--runner=local"]
    ended = subprocess.run(words, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert list(Path("results/figures").glob("*.png"))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_listing_that_could_not_be_written_is_no_success():
    with open("/dev/full", "w") as full:
        ended = subprocess.run([*COMMAND, "plan", "fig1"], stdout=full, stderr=subprocess.PIPE)
    assert (ended.returncode, b"No space left" in ended.stderr) == (1, True)


@pytest.mark.parametrize(
    ("features", "precision", "words"),
    [
        ("avx512_bf16", "fp32", "train.precision=bf16 is faster"),
        ("asimd", "bf16", "only emulates bf16"),
        ("avx2", "bf16", None),
        ("avx2", "bf16 backbone.kind=llama", "only emulates bf16"),
        ("avx2", "fp32", None),
        ("avx512_vnni", "fp32", "train.precision=bf16 is faster"),
        ("avx512_vnni", "bf16", None),
        ("avx512_vnni", "bf16 backbone.kind=llama", "only emulates bf16"),
        ("avx512_vnni", "fp32 backbone.kind=llama", None),
        ("avx512_bf16 amx_bf16", "bf16", None),
        ("avx2 avx512f", "fp32", None),
        ("asimd bf16", "bf16", None),
        ("asimd bf16", "fp32", "train.precision=bf16 is faster"),
    ],
)
def test_plan_advises_on_the_precision(cli, monkeypatch, features, precision, words):
    monkeypatch.setattr("cotsweep.system.machine.processor_features", lambda: features)
    out = cli("plan", "fig4", *(f"--set={s}" for s in f"train.precision={precision}".split())).out
    assert words in out if words else "note:" not in out


def test_plan_does_not_round_a_short_time_on_a_gpu_to_nothing(cli):
    assert " s on a GPU (" in cli("plan", "fig3", "--set=train.steps=1000").out
    assert " GPU-hours (" in cli("plan", "fig3").out


def test_no_compile_reaches_the_trainer(cli, tiny, monkeypatch):
    asked, start = [], Trainer.__init__
    monkeypatch.setattr(
        Trainer, "__init__", lambda self, *given: asked.append(given[2]) or start(self, *given)
    )
    cli("run", tiny(), "--no-compile")
    cli("run", "sweep.yaml", "--set=seed=1")
    assert asked == [False, None]
