import json
import os
import sqlite3
import struct
import sys
from pathlib import Path

import pytest
from helpers import small_trial, wait_for
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import cotsweep
from cotsweep.cli.display import Display
from cotsweep.engine.progress import Progress
from cotsweep.engine.trackers import child, observer, observers_for
from cotsweep.engine.trackers.observer import Tracker
from cotsweep.engine.trackers.update import Update
from cotsweep.errors import InputError
from cotsweep.store import Store
from cotsweep.sweep.jobs import BaselineJob, Job

A, B = (Job(trial=small_trial(mode), evals=()) for mode in ("cot_io", "icl"))
BASELINES = BaselineJob(task=A.trial.task, evals=())


@pytest.fixture(autouse=True)
def _nothing_leaves_this_machine(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    quiet = dict(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", DO_NOT_TRACK="true")
    folders = {f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "CACHE", "DATA")}
    for name, value in (quiet | folders | {"MLFLOW_DISABLE_TELEMETRY": "true"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(observer, "EXIT_SECONDS", 120)


def losses(job, state, *points):
    return Progress(job.id, state, scalars=tuple((step, "loss", value) for step, value in points))


def track(name, *reports):
    notes = []
    (tracker,) = observers_for([name], Store("results"), notes.append)
    with tracker.watching(None):
        for job in (A, B, BASELINES):
            tracker.queued(job, "a label", 1.0)
        for report in reports:
            tracker.report(report)
    assert notes == []


def track_two_runs(name):
    """A is killed at step 30 and goes on from before 20. B is paused, and later pruned."""
    track(
        name,
        losses(A, "training", (10, 4.0)),
        losses(B, "training", (10, 8.0)),
        losses(BASELINES, "done", (0, 9.0)),
        losses(A, "training", (20, 3.5), (30, 3.25)),
        losses(B, "paused", (20, 7.0)),
    )
    track(name, losses(B, "pruned"), losses(A, "done", (20, 3.0), (40, 2.0)))


def events_of(trial):
    events = EventAccumulator(f"results/tensorboard/{trial}")
    events.Reload()
    return events


def curve(trial, name):
    return [(e.step, e.tensor_proto.float_val[0]) for e in events_of(trial).Tensors(name)]


def test_tensorboard_continues_a_curve_and_drops_what_a_kill_undid():
    track_two_runs("tensorboard")
    assert set(os.listdir("results/tensorboard")) == {A.id, B.id}
    assert curve(A.id, "loss") == [(10, 4), (20, 3), (40, 2)]
    assert curve(B.id, "loss") == [(10, 8), (20, 7)]
    content = events_of(B.id).SummaryMetadata(metadata.SESSION_START_INFO_TAG).plugin_data.content
    config = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (config["mode"].string_value, config["task.d"].number_value) == ("icl", 4)


def test_a_real_run_shows_the_risks_that_it_stores(cli, tiny, monkeypatch):
    execute = sys.modules[cotsweep.run.__module__].execute

    def with_tracker(sweeps, store, observers, **options):
        trackers = observers_for(["tensorboard"], store, pytest.fail)
        return execute(sweeps, store, [Display(), *trackers], **options)

    monkeypatch.setattr("cotsweep.cli.run.execute", with_tracker)
    monkeypatch.setattr("cotsweep.cli.run._finish", lambda *_: None)
    assert cli("run", tiny()).status == 0
    (trial,) = os.listdir("results/tensorboard")
    stored = cotsweep.load_history("results").query("probe == 'composed' and n > 0")
    means = stored.groupby("step")["risk"].mean().to_dict()
    assert dict(curve(trial, "composed/mean_risk")) == pytest.approx(means)


def wandb_records(path):
    """An offline run's file: a header, then 32 KiB blocks of pieces that each have a header."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, record = path.read_bytes(), 7, b""
    while at < len(content):
        size, kind = struct.unpack_from("<HB", content, at + 4)
        record, at = record + content[at + 7 : at + 7 + size], at + 7 + size
        at += -at % 2**15 if -at % 2**15 < 7 else 0
        if kind in (1, 4):  # whole, or the last piece
            yield Record.FromString(record)
            record = b""


def test_wandb_keeps_the_trials_id_and_every_step():
    track_two_runs("wandb")

    def values(items):
        return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

    found = {}
    for path in sorted(Path("wandb").glob("offline-run-*/*.wandb")):
        records = list(wandb_records(path))
        run = next(record.run for record in records if record.HasField("run"))
        assert (run.display_name, run.project) == (run.run_id, "cotsweep")
        seen = found.setdefault(run.run_id, values(run.config.update) | {"curve": []})
        for record in records:
            seen |= values(record.summary.update)
            if row := values(record.history.item):
                seen["curve"].append((row["step"], row["loss"]))
    assert {trial: (run["mode"], run["state"], run["curve"]) for trial, run in found.items()} == {
        A.id: ("cot_io", "done", [(10, 4), (20, 3.5), (30, 3.25), (20, 3), (40, 2)]),
        B.id: ("icl", "pruned", [(10, 8), (20, 7)]),
    }


def test_mlflow_works_with_nothing_set_and_finds_a_trials_run_again():
    track_two_runs("mlflow")
    query = sqlite3.connect("mlflow.db").execute
    runs = "select name, status, p.value, t.value from runs join params p using (run_uuid) "
    runs += "join tags t using (run_uuid) where p.key = 'mode' and t.key = 'cotsweep.state'"
    assert sorted(query(runs), key=lambda row: row[1]) == [
        (A.id, "FINISHED", "cot_io", "done"),
        (B.id, "KILLED", "icl", "pruned"),
    ]
    points = "select step, value from metrics join runs using (run_uuid) where name = ?"
    assert dict(query(f"{points} order by timestamp", [A.id])) == {10: 4, 20: 3, 30: 3.25, 40: 2}


def test_an_unknown_or_missing_tracker_is_refused(monkeypatch):
    with pytest.raises(InputError, match="did you mean 'wandb'"):
        observers_for(["wanb"], Store("results"), print)
    Path("wandb").mkdir()  # of logs, which Python would take for a package
    monkeypatch.delitem(sys.modules, "wandb", raising=False)
    monkeypatch.setattr(sys, "path", [os.getcwd()])
    with pytest.raises(InputError, match=r"pip install '\.\[wandb\]'"):
        observers_for(["wandb"], Store("results"), print)


@pytest.mark.parametrize(
    ("fault", "warning"),
    [
        ("ctypes.PyDLL(None).sleep(3600)", "ended before"),  # keeps the GIL, so the pipe fills
        ("os._exit(3)", "ended before"),
        ("raise OSError('http://me:secret@host is down')", "OSError: http://host is down"),
    ],
)
def test_a_broken_tracker_costs_a_warning(write, monkeypatch, fault, warning):
    send = f"def send(self, _): open('called', 'w'); {fault}"
    write(f"import ctypes, os\nclass Sink:\n def __init__(*_): pass\n {send}", "broken.py")
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    monkeypatch.setattr(observer, "EXIT_SECONDS", 1)
    notes = []
    tracker = Tracker("broken", "broken", Path(), notes.append)
    with tracker.watching(None):
        tracker.queued(A, "a label", 1.0)
        tracker.report(losses(A, "training", (0, 1.0)))
        wait_for(Path("called").exists)
        for step in range(1, 1000):
            tracker.report(losses(A, "training", (step, 1.0)))
    assert sum(warning in note for note in notes) == 1
    assert tracker.process.poll() is not None


def test_a_tracker_that_comes_back_gets_what_it_missed_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(child, "MAX_WAITING", 3)
    got, warnings = [], []

    class DownAtFirst:
        def send(self, update):
            if warnings:
                return got.append(update)
            for step in range(2, 6):
                relay.put(Update("a", "", {}, "done", [(step, "loss", 1.0)]))
            relay.close()
            raise OSError("down")

    relay = child.Relay(DownAtFirst, warnings.append)
    relay.put(Update("a", "", {}, "running", [(1, "loss", 1.0)]))
    assert relay.run()
    assert [(u.state, [point[0] for point in u.scalars]) for u in got] == [("done", [1, 2, 3, 4])]
    assert ["gaps" in warnings[0], "down" in warnings[1]] == [True, True]
