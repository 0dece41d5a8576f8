"""The real command, with real worker processes, a real Ray and real signals."""

import http.server
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from conftest import call
from helpers import (
    TINY,
    assert_same_results,
    kill,
    started,
    still_running,
    wait_for,
)

import cotsweep
from cotsweep.sweep import load_sweeps
from cotsweep.system import machine

# More trials than workers, so that processes are reused.
LONGER = TINY.replace("steps: 6", "steps: 250") + "grid: {mode: [icl, cot_io]}\nseeds: [0, 1, 2]\n"


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    (folder / "sweep.yaml").write_text(LONGER)
    call("run", folder / "sweep.yaml", "--results", folder / "results")
    return folder / "results"


@pytest.fixture
def sweep(write, unbroken):
    shutil.copytree(unbroken, "unbroken")
    return ["run", write(LONGER), "--gpus-per-trial=0", "--max-concurrent=2"]


def checkpoints():
    return list(Path("results/checkpoints").glob("*/[0-9]*.pt"))


def test_sigterm_checkpoints_and_leaves_no_process(tiny):
    endless = tiny("set: {train.steps: 1e7}")
    with started("run", endless, "--runner=local", "--checkpoint-seconds=999") as process:
        wait_for(lambda: list(Path("results/running").glob("[0-9a-f]*.json")))
        children = process.children(recursive=True)
        process.terminate()
        output = process.communicate(timeout=100)[0]
    assert process.returncode == 130, output
    assert "run the same command" in output
    assert checkpoints()
    wait_for(lambda: not still_running(children), 10)


def test_a_run_that_is_killed_resumes_to_the_same_bits_even_twice_at_once(cli, sweep):
    words = [*sweep, "--runner=local", "--checkpoint-seconds=0.05"]
    with started(*words) as process:
        wait_for(lambda: len(checkpoints()) > 1)
        kill([process, *process.children(recursive=True)])
    assert "waiting" in cli("status").out
    with started(*words, "--max-concurrent=1") as one, started(*words, "--max-concurrent=1") as two:
        outputs = [process.communicate(timeout=200)[0] for process in (one, two)]
    assert (one.returncode, two.returncode) == (0, 0), outputs
    assert_same_results("results", "unbroken")


@pytest.mark.skipif(machine.cores() < 2, reason="one core would be held by the endless trial")
def test_tune_gives_the_same_rows_quietly_on_loopback_and_checkpoints_at_ctrl_c(
    cli, tiny, sweep, tmp_path
):
    sweep.insert(1, tiny("set: {train.steps: 1e7}", "endless.yaml"))
    endless = load_sweeps(["endless.yaml"])[0].jobs[0].id
    heartbeat, asked = Path(f"results/running/{endless}.json"), []

    def finished_trials():
        return len(list(Path("results/trials").glob("[0-9a-f]*.parquet")))

    class Proxy(http.server.BaseHTTPRequestHandler):
        def parse_request(self):
            asked.append(self.raw_requestline)
            return False

    (tmp_path / "home").mkdir()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        # With a clean home and none of Ray's variables, any web request would come to this proxy.
        env = {
            k: v
            for k, v in os.environ.items()
            if not k.lower().endswith("proxy") and not k.startswith("RAY_")
        }
        env |= dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{proxy.server_port}")
        env |= {"HOME": str(tmp_path / "home"), "no_proxy": "127.0.0.1,localhost"}
        with started(*sweep, "--checkpoint-seconds=999", env=env) as process:
            wait_for(lambda: heartbeat.exists() and finished_trials(), 200)
            Path("sweep.yaml").write_text("edited: [in mid-run")
            family = [process, *process.children(recursive=True)]
            sockets = [c for member in still_running(family) for c in member.net_connections()]
            workers = [p for p in still_running(family) if "Trainable" in " ".join(p.cmdline()[:1])]
            spared = json.loads(heartbeat.read_text())["pid"]
            kill(worker for worker in workers if worker.pid != spared)
            wait_for(lambda: finished_trials() == 6 and list(Path("results").glob("tasks/[!.]*")))
            family += process.children(recursive=True)
            os.killpg(process.pid, signal.SIGINT)
            output = process.communicate(timeout=100)[0]
        proxy.shutdown()
    assert (process.returncode, "run the same command" in output) == (130, True), output
    assert {
        c.laddr.ip.removeprefix("::ffff:") for c in sockets if c.status == psutil.CONN_LISTEN
    } == {"127.0.0.1"}
    assert not asked
    assert "a worker was lost" in output
    assert "ray" not in output.lower(), output
    wait_for(lambda: not still_running(family), 10)
    assert list(Path("results/checkpoints", endless).glob("[0-9]*.pt"))
    listed = json.loads(cli("status", "--json").out)["trials"]
    assert [trial["state"] for trial in listed].count("done") == 6
    assert_same_results("results", "unbroken")


def test_a_scripts_own_module_is_found_and_a_terminal_shows_a_live_table_and_a_crash(tiny, write):
    write("import os\n\nis_driver = os.environ['DRIVER'] == str(os.getpid())", "lib/whoami.py")
    write(
        """
        import os

        import cotsweep
        import whoami  # only the script's sys.path leads to it

        if not whoami.is_driver:
            os._exit(9)

        class Crashing(cotsweep.Backbone):
            kind = "crashing"

            def build(self, gpt2):
                return gpt2.ln_f
    """,
        "crashing.py",
    )
    script = """
        import os
        import sys

        from cotsweep.cli import main

        sys.path.append("lib")
        os.environ["DRIVER"] = str(os.getpid())
        sys.exit(main(sys.argv[1:]))
    """
    sweep = tiny("code: crashing.py\ngrid: {backbone.kind: [crashing, gpt2]}")
    words = [sys.executable, write(script, "script.py"), "run", sweep, "--runner=local"]
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "CUDA_VISIBLE_DEVICES": ""}
    with subprocess.Popen(words, stdout=theirs, env=env) as process:
        os.close(theirs)
        screen = b""
        try:
            while part := os.read(ours, 4096):
                screen += part
        except OSError:
            os.close(ours)
    assert process.returncode == 1
    assert b"failed: cot_io crashing: its process died 5 times" in screen
    assert len(cotsweep.load_trials("results")) == 1
    assert all(word in screen for word in (b"progress", b"loss", b"left", b"mean risk"))
    assert b"] done" not in screen
