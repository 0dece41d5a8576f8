"""Programs written against the first release keep working. `test_pins.py` is one too."""

import importlib
import runpy
import shutil
import sys

import pytest
import torch
from helpers import ROOT

import cotsweep
from cotsweep.engine.progress import Placement
from cotsweep.store import Store
from cotsweep.sweep import load_sweeps
from cotsweep.sweep.jobs import BaselineJob

RELEASE = ROOT / "tests/release"


def test_every_function_and_class_of_the_release_can_still_be_imported():
    lost = []
    for module, *names in map(str.split, (RELEASE / "names.txt").read_text().splitlines()):
        found = importlib.import_module(module)
        lost += [name for name in names if not hasattr(found, name)]
    assert lost == []


def test_the_releases_job_classes_still_train_and_store(tiny, steps):
    from cotsweep.worker.jobs import BaselineWork, TrialWork
    from cotsweep.worker.training import Training

    (job,), store, cpu = load_sweeps([tiny()])[0].jobs, Store("results"), torch.device("cpu")
    training = Training(job, store, cpu)
    next(_ for _ in training.run() if training.step == 4)
    training.checkpoint()
    assert training.loss() > 0
    baselines = BaselineWork(BaselineJob(task=job.trial.task, evals=job.evals), store)
    for work in (baselines, TrialWork(job, store, Placement(), cpu)):
        list(work.run())
    assert (work.progress().step, len(steps)) == (6, 6)
    assert {"model", "bayes"} <= {*cotsweep.load("results")["predictor"]}


@pytest.mark.parametrize(
    "script", sorted((RELEASE / "analysis").glob("*.py")), ids=lambda path: path.stem
)
def test_a_copy_of_a_figure_script_runs(smoke_paper, monkeypatch, script):
    figure = smoke_paper / f"figures/{script.stem}-smoke.png"
    figure.unlink()
    monkeypatch.setattr(sys, "argv", [script.name, "--results", str(smoke_paper)])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(shutil.copy(script, "."), run_name="__main__")
    assert figure.exists()

    from cotsweep.report.selection import Selection

    own, store = runpy.run_path(script.name), Store(smoke_paper)
    request = next(r for r in store.requests() if r.sweep == script.stem)
    assert own["draw"](own["data"](Selection(store, request))).axes
