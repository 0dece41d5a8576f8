"""What both runners do when a job fails. Each runs the jobs of scripted_jobs.py once."""

import ast
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import types
from pathlib import Path

import pytest
from cluster import KEYS, Bucket
from helpers import ROOT, snapshot
from scripted_jobs import ORDER

from cotsweep.engine.progress import Placement, Progress
from cotsweep.engine.runners.context import Limits, QueuedJob, RunContext
from cotsweep.engine.runners.launch import PackedJob, run_packed
from cotsweep.store import Store
from cotsweep.system import machine


@pytest.fixture(scope="module", params=["local", "tune"])
def run(request, tmp_path_factory):
    """With secrets in the environment and in --results, and a TMPDIR too long for a socket."""
    folder = tmp_path_factory.mktemp("scripted")
    (tmpdir := folder / ("long" * 15)).mkdir()
    with contextlib.ExitStack() as stack:
        env = os.environ | KEYS | {"TMPDIR": str(tmpdir), "STARTS": str(folder / "starts")}
        results = str(folder / "results")
        if request.param == "tune":
            results = Bucket(stack).uri("run").replace("//", "//tester:hunter2@")
            env["RAY_TMPDIR"] = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        script = (  # only the script's own sys.path leads to the jobs' module
            f"import sys; sys.path.append({str(ROOT / 'tests')!r}); import scripted_jobs\n"
            f"scripted_jobs.main({request.param!r}, sys.stdin.read())"
        )
        ended = subprocess.run(
            [sys.executable, "-c", script],
            **{"input": results, "capture_output": True, "text": True},
            **{"cwd": folder, "env": env, "timeout": 400},
        )
        assert (ended.returncode, ended.stdout + ended.stderr) == (0, "")
        starts = [json.loads(line) for line in (folder / "starts").read_text().splitlines()]
        reports = json.loads((folder / "reports.json").read_text())
        return types.SimpleNamespace(
            runner=request.param,
            starts=starts,
            of=lambda job, fact: [start.get(fact) for start in starts if start["job"] == job],
            ends=lambda job: [
                r["cause"] or r["state"]
                for r in reports
                if r["job"] == job and r["state"] != "waiting"
            ],
            failures={
                job: Store(results).read_json(f"failures/{job}.json")
                for job in ("cannot-start", "crashes")
            },
            written=snapshot(folder) | snapshot(env.get("RAY_TMPDIR", folder)),
        )


def test_a_worker_is_retired_after_a_failure_but_not_after_divergence(run):
    assert run.of("diverges", "pid") == run.of("plain", "pid") == run.of("spoils", "pid")
    later = [start["pid"] for start in run.starts if start["job"] in ORDER[2:]]
    assert len(later) == len(set(later)) == 7
    assert run.ends("spoils") == ["AcceleratorError: device-side assert"]


def test_an_error_while_starting_is_shown_once_as_it_is(run):
    cause = "ModuleNotFoundError: No module named 'a_module_that_is_missing'"
    assert run.ends("cannot-start") == [cause] == [run.failures["cannot-start"]["cause"]]
    assert len(run.of("cannot-start", "pid")) == 1
    assert str(ROOT) not in run.failures["cannot-start"]["details"]
    if run.runner == "tune":
        assert run.ends("no-actor") == ["ImportError: libarrow.so: cannot open shared object file"]


def test_a_job_that_keeps_crashing_fails_and_the_rest_finish(run):
    (cause,) = run.ends("crashes")
    assert cause == run.failures["crashes"]["cause"]
    assert re.match(r"its process died 2 times at step 0 \((exit status 9|.*[Ww]orker.*)\)", cause)
    assert run.ends("plain") == run.ends("needs-a-card") == ["done"]


def test_a_job_whose_worker_dies_as_it_takes_over_runs_on_another(run):
    if run.runner != "tune":
        pytest.skip("only Tune resets a worker between jobs")
    assert run.ends("hands-over") == run.ends("takes-over") == ["done"]
    assert len({*run.of("hands-over", "pid"), *run.of("takes-over", "pid")}) == 2


def test_running_out_of_gpu_memory_doubles_the_share_up_to_a_card(run):
    assert run.of("needs-a-card", "share") == [0.3, 0.6, 1]
    assert run.of("needs-a-card", "assigned") in ([0.3, 0.6, 1], [None] * 3)  # by Ray, if any
    assert run.ends("needs-a-card") == ["done"]


@pytest.mark.parametrize("share", [0, 1])
def test_running_out_of_memory_on_a_whole_card_or_on_none_is_final(share):
    reports, failed = [], Progress("job", "failed", cause="OutOfMemoryError: CUDA out of memory")
    context = RunContext([], Store("results"), Limits(), reports.append, print)
    assert context.report_or_retry(QueuedJob(None, Placement(gpus=share)), failed) is None
    assert reports == [failed]


def test_a_worker_keeps_to_its_cores_and_its_card(run):
    assert {start["TORCHINDUCTOR_COMPILE_THREADS"] for start in run.starts} == {"1"}
    assert {start["CUDA_VISIBLE_DEVICES"] for start in run.starts} == {"3"}


def test_no_credential_reaches_a_runtime_environment_or_a_log(run):
    assert "AWS_" not in json.dumps(run.starts)
    for secret in (KEYS["AWS_SECRET_ACCESS_KEY"].encode(), b"hunter2", b"hunter2".hex().encode()):
        assert [path for path, content in run.written.items() if secret in content] == []


def test_a_worker_whose_card_torch_cannot_use_fails_and_does_not_train_on_the_cpu(monkeypatch):
    monkeypatch.setattr(machine, "_gpus", lambda: machine.Gpus({}, "too old; update it"))
    monkeypatch.setattr(os, "environ", dict(os.environ))
    packed = PackedJob("job", Placement(gpus=0.5), b"", ())
    (progress,) = run_packed(packed, "results", threading.Event(), 1.0)
    assert (progress.state, progress.cause) == ("failed", "too old; update it")


def private_names_of_ray(path):
    """Underscored or internal names below `ray`: imported, reached by attribute, or quoted."""
    for node in ast.walk(ast.parse(Path(path).read_text())):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute):
            names = [ast.unparse(node)]
        elif isinstance(node, ast.Constant):
            names = [str(node.value)]
        elif isinstance(node, ast.keyword) and path.parent.name == "runners":
            names = [f"ray.{node.arg}"]
        private = r"(ray|tune)(\.\w+)*\.(_[a-z]|execution|dashboard|autoscaler)|node:__internal"
        yield from (name for name in names if re.match(private, name, re.IGNORECASE))


def test_rays_private_modules_are_used_in_one_file():
    users = [path.name for path in ROOT.glob("cotsweep/**/*.py") if any(private_names_of_ray(path))]
    assert users == ["ray_private.py"]
