"""What a run does about stored work and about faults, with the worker in this process."""

import errno
import json
import shutil
import threading
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import assert_same_results, snapshot, stored

import cotsweep
from cotsweep.config.settings import EvalConfig
from cotsweep.engine.progress import Placement
from cotsweep.engine.worker import Attempt
from cotsweep.evaluation.prompts import evaluation_chunks
from cotsweep.store import Store, files
from cotsweep.sweep import load_sweeps
from cotsweep.training.trainer import Trainer


def attempt_until(sweep, step):
    """A worker that has checkpointed at every step up to this one, and then falls silent."""
    Store("results").create()
    job = load_sweeps([sweep])[0].jobs[0]
    attempt = Attempt(job, "results", Placement(checkpoint_seconds=0), threading.Event())
    while attempt.advance(0).step < step:
        pass
    return attempt


def states(cli, *words):
    return [
        (t["state"], t["detail"]) for t in json.loads(cli("status", *words, "--json").out)["trials"]
    ]


def test_stored_trials_never_train_again_whichever_sweep_asks(cli, tiny, steps):
    cli("run", tiny("grid: {mode: [icl]}"))
    Path("results/figures/sweep.png").unlink()
    assert cli("run", "sweep.yaml").status == 0
    assert Path("results/figures/sweep.png").exists()
    assert len(steps) == 6
    cli("run", tiny("grid: {mode: [CoT-1, cot_i]}\nset: {eval.seed: 1}", "other.yaml"))
    assert [mode for mode, _ in steps[6:]] == ["cot_i"] * 6
    assert set(cotsweep.load("results", sweep="sweep")["mode"].dropna()) == {"icl"}


def test_after_fig2_fig8_trains_nothing(cli, steps):
    cli("run", "fig2", "--scale", "smoke")
    steps.clear()
    assert cli("run", "fig8", "--scale", "smoke").status == 0
    assert not steps


def test_a_cut_checkpoint_gives_way_to_the_one_before(cli, tiny, steps):
    cli("run", tiny(), "--results", "unbroken")
    attempt_until("sweep.yaml", 4)
    assert states(cli, "sweep.yaml")[0][0] == "running"
    newest = max(Path("results/checkpoints").rglob("*.pt"))
    newest.write_bytes(newest.read_bytes()[:1000])
    steps.clear()
    assert "is damaged" in cli("run", "sweep.yaml").out
    assert [step for _, step in steps] == [3, 4, 5]
    assert_same_results("results", "unbroken")


@pytest.mark.parametrize("successor_steps", [4, 6])
def test_a_worker_given_up_for_dead_loses_and_doubles_nothing(cli, tiny, successor_steps):
    cli("run", tiny(), "--results", "unbroken")
    ghost = attempt_until("sweep.yaml", 1)
    if successor_steps == 6:
        cli("run", "sweep.yaml")
    else:
        attempt_until("sweep.yaml", successor_steps)
    while not ghost.advance(0).ended:
        assert Store("results").checkpoints(ghost.job.id).newest_first()[0].step >= successor_steps
    assert ghost.last.state == "done"
    cli("run", "sweep.yaml")
    assert_same_results("results", "unbroken")


def test_a_trial_that_raises_is_shown_and_alone_retried(cli, tiny, steps, monkeypatch):
    sweep, advance = tiny("grid: {mode: [icl, cot_i]}"), Trainer.train_step
    with monkeypatch.context() as patch:
        patch.setattr(
            Trainer, "train_step", lambda self: advance(self) if self.trial.mode == "icl" else 1 / 0
        )
        ended = cli("run", sweep)
    assert ended.status == 1
    assert "failed: cot_i: ZeroDivisionError" in ended.out
    assert states(cli) == [("done", ""), ("failed", "ZeroDivisionError: division by zero")]
    assert (
        'File "/' not in json.loads(next(Path("results/failures").iterdir()).read_text())["details"]
    )
    steps.clear()
    assert cli("run", sweep).status == 0
    assert {mode for mode, _ in steps} == {"cot_i"}


def test_status_says_how_far_an_interrupted_trial_got(cli, tiny):
    attempt = attempt_until(tiny(), 4)
    attempt.stop.set()
    attempt.advance(0)
    assert states(cli, "sweep.yaml") == [("waiting", "interrupted; goes on from step 4")]


def test_a_loss_that_turns_nan_stores_no_risks(cli, tiny):
    assert cli("run", tiny("grid: {train.lr: [1e-3, 1e30]}")).status == 1
    assert [state for state, _ in states(cli)] == ["done", "failed"]
    assert list(cotsweep.load_trials("results")["train.lr"]) == [1e-3]


def test_the_folder_may_have_spaces_and_move(cli, tiny, steps, tmp_path):
    cli("run", tmp_path / tiny(), "--results", "my results/a b")
    assert not any(str(tmp_path).encode() in content for content in snapshot("my results").values())
    shutil.move("my results/a b", "moved")
    assert cli("eval", "sweep.yaml", "--results", "moved", "--set", "eval.seed=3").status == 0
    assert len(steps) == 6
    assert stored("moved")["eval"].nunique() == 2


@pytest.mark.parametrize("writes", [0, 3, 6, 9, 12])
def test_a_full_disk_is_named_and_leaves_what_was_stored_whole(cli, tiny, monkeypatch, writes):
    cli("run", tiny(), "--results", "unbroken")
    room = iter(range(writes))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(files.os, "fsync", fsync)
        ended = cli("run", "sweep.yaml")
    assert ended.status == 1
    assert "No space left on device" in ended.out + ended.err
    assert cli("run", "sweep.yaml").status == 0
    assert_same_results("results", "unbroken")


def test_a_newer_format_is_refused_and_left_alone(cli, tiny, write):
    write('{"format": 7}', "results/format.json")
    before = snapshot("results")
    for words in (["run", tiny()], ["status"], ["figures"], ["report"], ["pull", "copy"]):
        status, _, err = cli(*words)
        assert status == 2
        assert "format 7" in err
        assert "format 1" in err
    assert snapshot("results") == before


@pytest.mark.parametrize("option", ["--cpus-per-trial=4096", "--gpus-per-trial=1"])
def test_a_request_that_no_node_can_meet_is_refused(cli, tiny, option):
    status, _, err = cli("run", tiny(), option)
    assert (status, "no node can ever give" in err, Path("results").exists()) == (2, True, False)


def test_eval_never_trains_and_load_keeps_perturbed_rows_apart(cli, tiny, steps):
    asking = tiny("grid: [eval.noise: [0, 1], eval.drop: 1, eval.input_skew: 2]", "asking.yaml")
    status, _, err = cli("eval", asking)
    assert (status, "cotsweep run asking.yaml" in err) == (2, True)
    cli("run", tiny())
    plain = cotsweep.load("results")
    assert cli("eval", asking).status == 0
    assert len(steps) == 6
    pd.testing.assert_frame_equal(cotsweep.load("results"), plain)
    everything = cotsweep.load("results", perturbed=True)
    for predictor in ("model", "ridge"):
        rows = everything.query(f"predictor == '{predictor}' and probe == 'composed' and n == 4")
        assert (
            rows["risk"].nunique()
            == len(rows.groupby(["eval.noise", "eval.drop", "eval.input_skew"]))
            == 4
        )
    titles = set(pd.read_csv("results/figures/asking.csv")["title"])
    assert titles == {"true prompts", "noise = 1", "drop = 1", "input_skew = 2"}


@pytest.mark.parametrize(
    ("shorter", "longer", "trained"),
    [
        ([], [], 6),
        ([], ["train.decay=0.5"], 6),
        ([], ["train.decay=0.9"], 12),
        (["train.decay=0.5"],) * 2 + (8,),
        (["train.curriculum=staged"],) * 2 + (12,),
        (["train.grow_dims=0.5"],) * 2 + (12,),
        (["train.grow_rank=0.5"],) * 2 + (12,),
        (["train.grow_spread=0.5"],) * 2 + (12,),
        ([], ["train.lr=0.01"], 12),
    ],
)
def test_training_longer_goes_on_from_a_checkpoint_only_if_it_is_the_same_run(
    cli, tiny, steps, shorter, longer, trained
):
    shorter, longer = (
        [f"--set={value}" for value in given] for given in (shorter, [*longer, "train.steps=12"])
    )
    cli("run", tiny(), *longer, "--results", "afresh")
    cli("run", "sweep.yaml", *shorter)
    steps.clear()
    cli("run", "sweep.yaml", *longer)
    assert len(steps) == trained
    afresh, continued = (
        stored(folder).query("step == 12").reset_index(drop=True)
        for folder in ("afresh", "results")
    )
    pd.testing.assert_frame_equal(afresh, continued, check_exact=True)
    assert stored("results", "history").groupby("trial")["step"].min().tolist() == [0, 0]


def test_a_loaded_model_gives_the_stored_risk(cli, tiny):
    cli("run", tiny())
    row = (
        cotsweep.load("results")
        .query("predictor == 'model' and probe == 'composed' and n == 3")
        .iloc[0]
    )
    model = cotsweep.load_model("results", row["trial"][:8])
    ((chain, _),) = evaluation_chunks(model.trial.task, EvalConfig(prompts=20, examples=4))
    answers = model.predict([step[:, :3] for step in chain], chain[0][:, 3])
    assert float((answers - chain[-1][:, 3]).square().mean()) / row["task.d"] == pytest.approx(
        row["risk"]
    )


def test_loading_a_checkpoint_runs_no_code(cli, tiny):
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    cli("run", tiny())
    (path,) = Path("results/checkpoints").rglob("*.pt")
    torch.save({"model": Trap()}, path)
    with pytest.raises(OSError, match="no readable final checkpoint"):
        cotsweep.load_model("results", path.parent.name)
    assert not Path("ran").exists()


def test_pull_copies_the_tables_and_on_request_the_models(cli, tiny):
    cli("run", tiny(), "--results", "far")
    assert cli("pull", "far", "near").status == cli("figures", "--results", "near").status == 0
    assert_same_results("far", "near")
    assert not Path("near/checkpoints").exists()
    assert cli("pull", "near", "--results", "far", "--checkpoints").status == 0
    assert cli("inspect", "sweep.yaml", "--results", "near").status == 0
    assert len(pd.read_parquet("near/attention")) == 2 * 2 * 2 * 3
