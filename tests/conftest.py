import contextlib
import io
import os
import shutil
import signal
import textwrap
from pathlib import Path
from typing import NamedTuple

import hypothesis
import pytest
import torch
from filelock import FileLock
from helpers import TINY

from cotsweep.cli import main
from cotsweep.engine.runners.context import place
from cotsweep.engine.runners.local import LocalRunner
from cotsweep.engine.worker import Attempt
from cotsweep.training.trainer import Trainer

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40)
hypothesis.settings.load_profile("quick")
torch.set_num_threads(1)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Ended(NamedTuple):
    status: int
    out: str
    err: str


def _run_in_this_process(runner):
    context = runner.context
    waiting = list(context.jobs)
    while waiting and not context.stop.is_set():
        job = waiting.pop(0)
        placement = place(job, [], context.limits)
        attempt = Attempt(job, context.store.files.location, placement, context.stop)
        while not attempt.last.ended:
            context.report(attempt.advance(1.0))
        waiting += [queued.job for queued in context.take_added([])]


def call(*words):
    """The command line. `run` and `eval` work in this process, which has imported torch already."""
    words = [str(word) for word in words] + ["--runner", "local"] * (words[0] in ("run", "eval"))
    out, err = io.StringIO(), io.StringIO()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalRunner, "run", _run_in_this_process)
        patch.setattr("cotsweep.system.machine.gpu_memory", tuple)
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = main(words)
    return Ended(status, out.getvalue(), err.getvalue())


@pytest.fixture(autouse=True)
def _work_in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli():
    return call


@pytest.fixture
def write():
    def write_file(text, name="sweep.yaml"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text), encoding="utf-8")
        return name

    return write_file


@pytest.fixture
def tiny(write):
    """Writes a sweep of models that train in a blink, with these further lines."""
    write(TINY, "tiny.yaml")
    return lambda text="", name="sweep.yaml": write(
        "include: tiny.yaml\n" + textwrap.dedent(text), name
    )


@pytest.fixture
def steps(monkeypatch):
    """Every training step that is taken, as (mode, step)."""
    taken, advance = [], Trainer.train_step
    monkeypatch.setattr(
        Trainer,
        "train_step",
        lambda self: taken.append((self.trial.mode, self.step)) or advance(self),
    )
    return taken


@pytest.fixture(scope="session")
def smoke_paper(tmp_path_factory):
    """Trained once for all of xdist's workers, whose own folders lie side by side."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with FileLock(shared / "paper.lock"):
        if not (folder := shared / "paper").exists():
            begun = shared / "paper-begun"
            assert call("run", "paper", "--scale", "smoke", "--results", begun).status == 0
            begun.rename(folder)
    return shutil.copytree(folder, base / "own-paper")  # tests draw into it
