import contextlib
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil

import cotsweep
from cotsweep.config.settings import ModelConfig, TrainConfig
from cotsweep.evaluation.curves import Curves
from cotsweep.models.trial import Trial
from cotsweep.tasks.relu_mlp import ReluMlp

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "cotsweep"]
ROW_KEYS = ["trial", "eval", "step", "predictor", "probe", "layer", "n"]
TINY = """\
set:
  task: {d: 3, k: 2}
  model: {size: 1/2/8}
  train: {steps: 6, batch: 4, examples: 4}
  eval.prompts: 20
  history: {points: 2, prompts: 20}
"""


def small_trial(mode="cot_io", task=None, init="tuned", **train):
    return Trial(
        mode=mode,
        task=task or ReluMlp(d=4, k=3),
        model=ModelConfig(layers=2, heads=2, width=16, init=init),
        train=TrainConfig(**{"steps": 30, "batch": 4, "examples": 6} | train),
    )


def filled(evaluator, subject, settings):
    curves = Curves()
    for _ in evaluator(subject, settings, curves):
        pass
    return curves


def stored(results, table="risks"):
    """A table as pandas reads it, in a fixed order. No row may be there twice."""
    frame = pd.read_parquet(Path(results, table)).sort_values(ROW_KEYS, ignore_index=True)
    assert not frame.duplicated(ROW_KEYS).any()
    return frame


def assert_same_results(a, b):
    for table in ("risks", "history"):
        pd.testing.assert_frame_equal(stored(a, table), stored(b, table), check_exact=True)
    assert len(cotsweep.load_trials(a)) == len(cotsweep.load_trials(b)) > 0


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def wait_for(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return found


def still_running(processes):
    def runs(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if runs(process)]


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@contextlib.contextmanager
def started(*words, env=None):
    """The real command in a session of its own. It and its children end with the block."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    words = [*COMMAND, *map(str, words)]
    with psutil.Popen(words, env=env, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill([*process.children(recursive=True), process])


def finished(*words, env=None, seconds=400):
    with started(*words, env=env) as process:
        output = process.communicate(timeout=seconds)[0]
    return process.returncode, output
