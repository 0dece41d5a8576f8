"""Trials that take turns in one worker. They do so on a GPU, and are made to here on the CPU."""

import dataclasses
import os
import signal

import pytest
from helpers import assert_same_results, small_trial

from cotsweep.config.registry import built_in
from cotsweep.engine.progress import Placement, Progress
from cotsweep.engine.runners import local
from cotsweep.engine.runners.context import Limits, Node, QueuedJob, RunContext
from cotsweep.store import Store
from cotsweep.sweep import load_sweeps
from cotsweep.sweep.jobs import Job
from cotsweep.training.gpu_pass import gpu_pass


def test_only_short_trials_of_the_built_in_gpt2_are_recorded_and_share_a_worker():
    def shares(trial, **placement):
        queued = QueuedJob(Job(trial=trial, evals=()), Placement(**{"gpus": 0.125} | placement))
        return local.can_share_worker(queued)

    short, medium, long = (small_trial(init="gpt2", steps=n) for n in (30, 5000, 500_000))
    llamas = [
        dataclasses.replace(t, backbone=built_in()["backbone"]["llama"]()) for t in (short, medium)
    ]
    assert [*map(gpu_pass, [short, medium, long])] == ["recorded", "recorded", "compiled"]
    assert [*map(gpu_pass, llamas)] == ["eager", "compiled"]
    assert shares(short)
    assert not any(map(shares, [long, *llamas]))
    assert not any(shares(short, **p) for p in ({"gpus": 0}, {"gpus": 0.25}, {"compile": False}))


@pytest.fixture
def sharing(monkeypatch, tiny):
    """A runner for three trials, which may all share one worker."""
    monkeypatch.setattr(local, "can_share_worker", lambda _: True)
    monkeypatch.setattr(local, "this_machine", lambda: Node(cpus=3))
    sweep = tiny("grid: {mode: [icl, cot_i, cot_io]}\nset: {train.steps: 400}")
    (store := Store("shared")).create()
    jobs = load_sweeps([sweep], "paper", [])[0].jobs
    return local.LocalRunner(RunContext(jobs, store, Limits(), lambda _: None, print))


def test_trials_that_share_a_worker_stop_resume_and_end_as_they_do_alone(sharing, cli):
    under_way, stopped, workers = set(), [], set()

    def stop_the_worker_once(progress):
        workers.update(sharing.children)
        under_way.update([progress.job] if progress.step and not progress.ended else [])
        if len(under_way) == 3 and not stopped:
            stopped.extend(sharing.children)
            os.kill(stopped[0].process.pid, signal.SIGTERM)

    sharing.context.report = stop_the_worker_once
    sharing.run()
    assert (len(stopped), len(workers)) == (1, 2)
    for folder in ("shared", "alone"):  # the first gets only its baselines
        assert cli("run", "sweep.yaml", "--scale=paper", "--results", folder).status == 0
    assert_same_results("shared", "alone")


class IdleChild(local.Child):
    """It has no process."""

    def __init__(self, card, threads, events):
        self.card, self.jobs, self.is_shared, self.share = card, {}, False, 0.0

    def start(self, queued, results, is_shared=False):
        self.jobs[queued.job.id], self.is_shared = queued, is_shared


@pytest.mark.parametrize("crashes", [False, True])
def test_a_failure_or_a_crash_costs_the_others_in_the_worker_nothing(sharing, monkeypatch, crashes):
    monkeypatch.setattr(local, "Child", IdleChild)
    monkeypatch.setattr(sharing, "_retire", sharing.children.remove)
    sharing._start_what_fits()
    (child,) = sharing.children
    first, *others = child.jobs
    sharing._handle(child, None if crashes else Progress(first, "failed", cause="AcceleratorError"))
    sharing._start_what_fits()
    expected = [[job] for job in (first, *others)] if crashes else [others]
    assert sorted(sorted(child.jobs) for child in sharing.children) == sorted(map(sorted, expected))
