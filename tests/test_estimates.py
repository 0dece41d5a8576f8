"""The times that `plan` and a run's progress give."""

import dataclasses
import datetime
import json
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import ROOT

from cotsweep.cli import display
from cotsweep.cli.console import duration
from cotsweep.cli.plan import what_is_left
from cotsweep.engine import cost, estimate
from cotsweep.engine.plan import RunPlan
from cotsweep.engine.progress import Progress
from cotsweep.engine.runners.context import Limits, Node
from cotsweep.engine.worker.listeners import ProgressMeter
from cotsweep.models.trial import Trial
from cotsweep.store import Store
from cotsweep.sweep import load_sweeps
from cotsweep.system import machine


def test_estimates_follow_the_stored_trials_times(cli, tiny, monkeypatch):
    monkeypatch.setattr(estimate, "MIN_MEASURED_SECONDS", 0)
    cli("run", tiny())
    left = json.loads(cli("plan", "sweep.yaml", "--set=seed=1", "--json").out)["left"]
    assert left["basis"] == "from the times of 1 stored trials"


def test_estimates_ignore_another_generation_of_the_same_name(cli, tiny, monkeypatch):
    monkeypatch.setattr(estimate, "MIN_MEASURED_SECONDS", 0)
    info, real = {"model name": "AMD EPYC", "cpu family": "25", "model": "1"}, machine._cpu_info
    monkeypatch.setattr(machine, "_cpu_info", lambda key: info.get(key) or real(key))
    cli("run", tiny())
    for model, counts in (("1", True), ("17", False)):
        info["model"] = model
        left = json.loads(cli("plan", "sweep.yaml", "--set=seed=1", "--json").out)["left"]
        assert ("stored trials" in left["basis"]) == counts


@pytest.mark.parametrize(
    ("node", "limits", "equivalent"),
    [
        (Node(8), Limits(max_concurrent=1), Node(1)),
        (Node(8), Limits(max_concurrent=2, cpus_per_trial=2), Node(4)),
        (Node(8), Limits(max_concurrent=100), Node(8)),
        (Node(8, gpus=4), Limits(max_concurrent=2), Node(8, gpus=2)),
        (Node(8, gpus=4), Limits(gpus_per_trial=0), Node(8)),
    ],
)
def test_a_run_is_estimated_on_what_its_options_let_it_use(node, limits, equivalent):
    asked = (["fig4"], Store("results"), "paper", [])
    limited = RunPlan(*asked, [node], limits=limits).with_search_results()
    assert what_is_left(limited) == what_is_left(RunPlan(*asked, [equivalent]))


@pytest.mark.parametrize("command", ["run", "plan"])
def test_a_run_prints_its_time_under_max_concurrent(cli, tiny, monkeypatch, command):
    monkeypatch.setattr(machine, "cores", lambda: 8)
    assert " on 3 cores (" in cli(command, tiny(), "--max-concurrent=3").out


@pytest.mark.parametrize("option", ["--max-concurrent=0", "--cpus-per-trial=0"])
def test_plan_refuses_the_packing_that_a_run_would(cli, option):
    refusal = cli("plan", "fig4", option)
    assert (refusal.status, "at least 1" in refusal.err) == (2, True)


@pytest.mark.parametrize(
    ("seconds", "share", "left"),
    [(40, 0.001, "60 min"), (200, 0.02, "2.7 h"), (360, 0.001, "4 days")],
    ids=["warming up", "under way", "far slower than planned"],
)
def test_progress_goes_by_the_plan_until_a_pace_shows(monkeypatch, capsys, seconds, share, left):
    clock = iter([0, 0, seconds])
    monkeypatch.setattr(display, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    shown = display.Display()
    shown.queued(SimpleNamespace(id="a"), "a trial of an hour", 3600)
    shown.report(Progress("a", "training"))
    shown.report(Progress("a", "training", share=share))
    assert f"about {left} left" in capsys.readouterr().out


def shown_after(monkeypatch, capsys, throughput, queued, reports):
    """The last line of a run's progress, from reports by their times in seconds."""
    clock = iter([0, *reports])
    monkeypatch.setattr(display, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    shown = display.Display()
    shown.throughput = throughput
    for job, trained in queued:
        shown.queued(job, "a trial", throughput.seconds(job, trained))
    for progress in reports.values():
        shown.report(progress)
    return capsys.readouterr().out.splitlines()[-1]


def progress_at(job, step, evaluated=None):
    meter = ProgressMeter(job)
    meter.step, meter.evaluated = step, evaluated
    return meter.read()


def test_progress_leaves_an_fp32_evaluation_its_time_after_quick_training(monkeypatch, capsys):
    job = load_sweeps(["longer"], None, ["train.precision=bf16", "eval.prompts=10000"])[0].jobs[0]
    quick, steps = (
        estimate.Throughput("cpu", 0.1, by_precision={"bf16": 0.1}),
        job.trial.train.steps,
    )
    evaluation = cost.evaluation_flops(job) / estimate.ASSUMED["cpu"].flops
    reports = {0: progress_at(job, 0), quick.seconds(job) - evaluation: progress_at(job, steps, 0)}
    line = shown_after(monkeypatch, capsys, quick, [(job, 0)], reports)
    assert f"about {duration(evaluation)} left" in line


def test_a_resumed_trial_that_keeps_to_the_plan_leaves_the_others_times(monkeypatch, capsys):
    resumed, waiting = (load_sweeps(["longer"], None, [f"seed={s}"])[0].jobs[0] for s in (0, 1))
    planned, steps = estimate.Throughput("cpu"), resumed.trial.train.steps
    first, later = steps * 9 // 10, steps * 99 // 100
    took = planned.seconds(resumed, first) - planned.seconds(resumed, later)
    reports = {0: progress_at(resumed, first), took: progress_at(resumed, later)}
    line = shown_after(monkeypatch, capsys, planned, [(resumed, first), (waiting, 0)], reports)
    left = planned.seconds(resumed, later) + planned.seconds(waiting)
    assert f"about {duration(left)} left" in line


def test_an_interrupted_trial_still_has_its_time_left(monkeypatch, capsys):
    job, planned = load_sweeps(["longer"], None, [])[0].jobs[0], estimate.Throughput("cpu")
    step = job.trial.train.steps // 10
    stopped = dataclasses.replace(progress_at(job, step), state="stopped")
    line = shown_after(monkeypatch, capsys, planned, [(job, 0)], {60: stopped})
    assert f"about {duration(planned.seconds(job, step))} left" in line


@pytest.mark.parametrize("device", ["family 23, model 49", "family 26, model 2"])
def test_evaluation_is_estimated_in_fp32_from_a_folder_of_bf16_trials(monkeypatch, device):
    """On the times that ship in examples/. One trains three times as fast as the other."""
    monkeypatch.setattr(machine, "processor_name", lambda: f"AMD EPYC ({device})")
    store = Store(ROOT / "examples/reproduction/results")
    rows = {row["trial"]: row for row in store.read_table("trials").to_pylist()}
    sweeps = load_sweeps([ROOT / "examples/reproduction/all.yaml"], "fast", [])
    by_id = {job.id: job for sweep in sweeps for job in sweep.jobs}
    jobs = [job for job in by_id.values() if device in rows[job.id]["device"]]
    took = sum(rows[job.id]["seconds"] - rows[job.id]["train_seconds"] for job in jobs)
    throughput = estimate.throughput(store, "cpu")
    expected = sum(throughput.seconds(job, job.trial.train.steps) for job in jobs)
    assert jobs
    assert expected == pytest.approx(took, rel=0.3)


def store_gpu_time(store, job, took, share=1.0, finished=1e9):
    store.write_row(
        "trials",
        job.id,
        trial=job.id,
        config=json.dumps(job.trial.config),
        code_version="",
        libraries="",
        device="cuda: a card",
        device_share=share,
        train_seconds=took,
        seconds=took,
        finished=datetime.datetime.fromtimestamp(finished, datetime.UTC),
    )


@pytest.mark.parametrize(
    ("ends", "planned", "cards", "at_once", "expected"),
    [
        ([1], 4, 1, None, 4),
        ([1, 2, 3, 4], 4, 1, None, 4),
        ([1, 1], 4, 1, None, 2),
        ([1] * 4, 4, 1, None, 1),
        ([1] * 8, 8, 1, None, 2),
        ([1] * 4, 1, 1, None, 1),
        ([1] * 4, 4, 4, None, 1),
        ([1] * 4, 4, 1, 2, 2),
    ],
    ids=[
        "alone",
        "one after another",
        "half a card",
        "a full card",
        "two full cards",
        "one planned",
        "a card each",
        "two at once",
    ],
)
def test_a_gpu_is_estimated_by_how_many_trials_share_it(ends, planned, cards, at_once, expected):
    """Each stored trial reserved a quarter of a card for an hour. `ends` are in hours too."""
    store = Store("results")
    for seed, end in enumerate(ends, 100):
        job = load_sweeps(["longer"], None, [f"seeds={seed}"])[0].jobs[0]
        store_gpu_time(store, job, 3600, share=0.25, finished=1e9 + 3600 * end)
    Path("more.yaml").write_text(f"include: longer\nseeds: {[*range(planned)]}")
    limits = Limits(max_concurrent=at_once)
    plan = RunPlan(["more.yaml"], store, None, [], [Node(16, gpus=cards)], limits=limits)
    hours = estimate.wall_seconds(plan.left.values(), plan.slots) / 3600
    assert hours == pytest.approx(expected, rel=0.1)  # evaluation adds a little


def test_a_searchs_samples_fill_a_gpu_as_trials_do():
    store, jobs = Store("results"), load_sweeps(["longer"], None, [])[0].jobs
    for seed in range(100, 104):
        job = load_sweeps(["longer"], None, [f"seeds={seed}"])[0].jobs[0]
        store_gpu_time(store, job, 3600, share=0.25)
    search = "search: {num_samples: 4, space: {train.lr: {uniform: [0.001, 0.002]}}}"
    Path("search.yaml").write_text(f"include: longer\n{search}")
    plan = RunPlan(["search.yaml"], store, None, [], [Node(16, gpus=1)])
    assert plan.throughput.seconds(jobs[0]) == pytest.approx(900, rel=0.1)


def test_a_gpus_stored_training_is_estimated_at_about_the_time_that_it_took():
    store = Store(ROOT / "examples/gpu-results")
    jobs = load_sweeps([ROOT / "examples/reproduction/fig10.yaml"], "fast", [])[0].jobs
    # All seven shared one card from the start, so the slowest one's time is the run's.
    took = max(store.read_table("trials")["train_seconds"].to_pylist())
    seconds = sum(map(estimate.throughput(store, "cuda").seconds, jobs))
    assert seconds == pytest.approx(took, rel=0.3)


def test_each_precision_is_estimated_from_its_own_stored_times():
    seconds, jobs, store = {"fp32": 6000, "bf16": 600}, {}, Store("results")
    for name, took in seconds.items():
        jobs[name] = load_sweeps(["longer"], None, [f"train.precision={name}"])[0].jobs[0]
        store_gpu_time(store, jobs[name], took)
    throughput = estimate.throughput(store, "cuda")
    expected = {name: throughput.seconds(job) for name, job in jobs.items()}
    assert expected == pytest.approx(seconds, rel=0.1)  # evaluation adds a little


@pytest.mark.parametrize(
    ("folders", "device", "precision"),
    [
        (["results", "fast-results", "recipe-results"], "AMD EPYC", "fp32"),
        (["fast-results", "recipe-results"], "Intel(R) Xeon(R) Processor @ 2.60GHz", "fp32"),
        (["reproduction/results"], "AMD EPYC (family 25, model 1)", "bf16"),
        (["reproduction/results"], "AMD EPYC (family 23, model 49)", "bf16"),
    ],
)
def test_a_model_size_is_estimated_from_the_other_sizes(monkeypatch, folders, device, precision):
    """On the times that ship in examples/, so nothing is timed here."""
    monkeypatch.setattr(machine, "has_bf16", lambda: False)
    monkeypatch.setattr(machine, "has_tile_products", lambda: True)
    monkeypatch.setattr(machine, "tile_products", lambda: machine.TILE_PRODUCTS[-1:])  # AVX2's
    by_size = defaultdict(list)
    for folder in folders:
        for row in Store(ROOT / "examples" / folder).read_table("trials").to_pylist():
            trial = Trial.from_config(json.loads(row["config"]))
            if (row["device"], trial.train.precision) == (f"cpu: {device}", precision):
                size = trial.model.layers, trial.model.heads, trial.model.width
                by_size[size].append((trial, row["train_seconds"]))
    assert len(by_size) > 1
    for size, timed in by_size.items():
        others = [pair for other in by_size if other != size for pair in by_size[other]]
        modelled = sum(estimate.modelled_training(trial, "cpu") for trial, _ in timed)
        took = sum(seconds for _, seconds in timed)
        assert estimate._slowdown(others, "cpu") * modelled == pytest.approx(took, rel=0.3), size
