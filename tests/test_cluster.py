import contextlib
import json
import random
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import psutil
import pytest
from cluster import KEYS, LOCAL, Bucket, Cluster, free_port
from helpers import assert_same_results, finished, kill, snapshot, started, wait_for

import cotsweep
from cotsweep.store import Store

SOAK = "grid: {mode: [icl, cot_io]}\nset: {train: {steps: 500, optimizer: soap}}\n"
SCALES = "scales: {paper: {set: {train.batch: 3}}, laptop: {}}\n"
# What the driver sees if the autoscaler takes the last idle worker just after Ray has listed it.
LISTED_WORKER_IS_GONE = """
import ray
listed = ray.nodes
gone = {"NodeID": ray.NodeID.from_random().hex(), "Alive": True, "Resources": {"CPU": 1, "GPU": 1}}
ray.nodes = lambda: [gone, *(node for node in listed() if "CPU" not in node["Resources"])]
"""


@pytest.fixture(scope="module")
def bucket():
    with contextlib.ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        for name, value in KEYS.items():
            patch.setenv(name, value)
        yield Bucket(stack)


@pytest.fixture(scope="module")
def cluster():
    with contextlib.ExitStack() as stack:
        yield Cluster(stack)


def names(uri, folder):
    return Store(uri).files.names_in(folder)


def test_a_job_scales_up_from_zero_outlives_its_client_runs_once_and_is_cancelled(
    request, tiny, cluster, bucket
):
    uri, at = bucket.uri("cancel"), ["--address", cluster.url]
    sweep = tiny("set: {train.steps: 1e6}\nseeds: [0, 1]")
    words = ["run", sweep, "--results", uri, "--checkpoint-seconds=999", *at]
    wait_for(lambda: not cluster.workers(), pause=0.5)
    with started(*words, env=cluster.env) as client:
        job = client.stdout.readline().split()[1].rstrip(".")
        # It never ends, so after a failure it would keep the nodes from the later tests.
        request.addfinalizer(lambda: finished("cancel", job, *at, env=cluster.env))
        client.send_signal(signal.SIGINT)
        assert f"cotsweep attach {job}" in client.communicate(timeout=60)[0]
    with started(*words, env=cluster.env) as second:
        assert f"under way as {job}" in second.stdout.readline()
        wait_for(lambda: len(names(uri, "running")) == 2, 200, pause=1)
        assert len(cluster.workers()) == 2
        assert finished("cancel", *at, env=cluster.env)[0] == 0
        assert "was cancelled" in second.communicate(timeout=60)[0]
    assert len(names(uri, "checkpoints")) == 2


def test_a_job_ships_its_code_gives_the_same_rows_and_keeps_no_secret(
    cli, tiny, write, cluster, bucket
):
    write((Path(__file__).parent.parent / "examples/sparse.py").read_text(), "code/sparse.py")
    sweep = tiny(SCALES + "code: code/sparse.py\nset: {task.kind: sparse}\nseeds: [0, 1, 2]")
    uri, at = bucket.uri("job"), ["--address", cluster.url]
    with started(
        "run", sweep, "--results", uri, "--max-concurrent=1", *at, env=cluster.env
    ) as client:
        assert "Submitted" in client.stdout.readline()
    status, output = finished("attach", *at, env=cluster.env)
    assert status == 0, output
    assert "Scale: paper, because a GPU is in reach" in output

    Store(uri).files.delete("figures/sweep-paper.png")
    assert cli("figures", "--results", uri).status == cli("pull", uri).status == 0
    assert "sweep-paper.png" in names(uri, "figures")
    assert cli("status", "--results", uri).out.startswith("sweep, paper scale: 3 done")
    cli("run", sweep, "--scale", "paper", "--results", "here")
    assert_same_results("results", "here")
    request = LOCAL.open(
        urllib.request.Request(
            f"{cluster.url}/api/jobs/", headers={"Authorization": f"Bearer {cluster.token}"}
        )
    )
    kept = output + request.read().decode() + str(snapshot("results"))
    kept += str(snapshot(cluster.home / "ray/session_latest/logs"))
    assert cluster.token not in kept
    assert KEYS["AWS_SECRET_ACCESS_KEY"] not in kept


@pytest.mark.parametrize("prelude", ["", LISTED_WORKER_IS_GONE], ids=["plain", "scaled-down"])
def test_a_folder_that_the_nodes_cannot_see_is_refused(tiny, cluster, prelude):
    Path("private").mkdir()
    hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none private && exec "$@"', "sh"]
    if subprocess.run([*hidden, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to mount")
    command = [sys.executable, "-c", prelude + "from cotsweep.cli import main; exit(main())"]
    words = ["run", tiny(), "--results=private/results", "--address", cluster.address]
    ended = subprocess.run(
        [*hidden, *command, *words], env=cluster.env, capture_output=True, text=True, timeout=200
    )
    output = ended.stdout + ended.stderr
    assert (ended.returncode, "is not shared" in ended.stderr) == (2, True), output


def strike(fault, cluster, bucket, driver, dice):
    """Returns whether there was anything to strike."""
    if fault == "outage":
        bucket.down = True
        time.sleep(dice.uniform(2, 4))
        bucket.down = False
        return True
    victims = {
        "worker": lambda: cluster.processes("Trainable"),
        "node": cluster.workers,
        "driver": lambda: [driver],
    }[fault]()
    with contextlib.suppress(psutil.NoSuchProcess, IndexError):
        victim = dice.choice(victims)
        kill([victim, *victim.children(recursive=True)])
        return True
    return False


@pytest.mark.parametrize("rounds", [1, pytest.param(17, marks=pytest.mark.long)])
def test_kills_and_outages_change_no_bit(cli, tiny, cluster, bucket, rounds):
    uri, dice = bucket.uri(f"soak{rounds}"), random.Random(rounds)
    faults = ["worker", "node", "driver", "outage"] * rounds
    dice.shuffle(faults)
    words = [
        "run",
        "sweep.yaml",
        "--results",
        uri,
        "--address",
        cluster.address,
        "--checkpoint-seconds=0.5",
    ]

    def stored_steps():
        return Store(uri).files.walk("checkpoints").keys()

    seeds, status = 0, 0
    while faults or status != 0:
        if status == 0:
            seeds += 1  # the work must outlast the faults
        assert seeds <= 8 * rounds, f"never found a {faults[-1]} to strike"
        tiny(SOAK + f"seeds: {[*range(seeds)]}")
        with started(*words, env=cluster.env) as driver:
            while faults and driver.poll() is None:
                if dice.random() < 0.6:  # or else it strikes while processes are starting
                    before = stored_steps()
                    wait_for(lambda: stored_steps() - before or driver.poll() is not None, 200, 0.5)  # noqa: B023
                time.sleep(dice.uniform(0, 0.5))
                if driver.poll() is None and strike(faults[-1], cluster, bucket, driver, dice):
                    print(faults.pop(), end=" ", flush=True)
            output = driver.communicate(timeout=300)[0]
        status = driver.returncode
        # A first request that meets an outage is taken for a misnamed bucket.
        assert status in (0, -signal.SIGKILL) or "format.json" in output, output
    cli("pull", uri)
    cli("run", "sweep.yaml", "--results", "undisturbed")
    assert_same_results("results", "undisturbed")


def test_what_cannot_work_on_a_cluster_is_refused(cli, tiny, cluster, bucket):
    sweep, uri = tiny(), bucket.uri("refused")
    secret = uri.replace("s3://", "s3://tester:hunter2@")
    no_token = {name: value for name, value in cluster.env.items() if name != "RAY_AUTH_TOKEN"}
    for words, env, cause in [
        (["--address", cluster.url], cluster.env, "give --results a bucket"),
        (["--address", cluster.url, "--results", secret], cluster.env, "secret"),
        (["--address", cluster.url, "--results", uri], no_token, "RAY_AUTH_TOKEN"),
        (
            ["--address", f"http://127.0.0.1:{free_port()}", "--results", uri],
            cluster.env,
            "no Ray cluster",
        ),
        (
            ["--address", cluster.url, "--results", uri, "--cpus-per-trial=2"],
            cluster.env,
            "no node can ever",
        ),
    ]:
        status, output = finished("run", sweep, *words, env=env)
        assert (status, cause in output, "hunter2" in output) == (2, True, False), output
    assert not Store(uri).exists


def test_idle_nodes_are_given_back(cluster):
    """Last of the cluster's tests, which share their nodes."""
    wait_for(lambda: not cluster.workers(), pause=0.5)


@pytest.mark.long
@pytest.mark.parametrize("trials", [100, 1000])
def test_many_tiny_trials(cli, tiny, trials):
    """With -s, it prints the figures of docs/performance.md."""
    sweep = tiny(f"set: {{train.steps: 2}}\nseeds: {[*range(trials)]}")
    for runner in ("local", "tune"):
        began, memory = time.monotonic(), []
        with started(
            "run", sweep, "--runner", runner, "--results", runner, "--gpus-per-trial=0"
        ) as driver:
            for line in driver.stdout:
                if "] done" in line:
                    memory.append(
                        (round(time.monotonic() - began, 1), driver.memory_info().rss // 10**6)
                    )
            assert driver.wait() == 0
        print(f"\n{runner}: {time.monotonic() - began:.1f} s; (s, MB):", memory[:: trials // 5])
    assert_same_results("local", "tune")
    began = time.monotonic()
    listed = json.loads(cli("status", "--results=tune", "--json").out)["trials"]
    halfway, risks = time.monotonic(), cotsweep.load("tune")
    print(f"status: {halfway - began:.1f} s; load: {time.monotonic() - halfway:.1f} s")
    assert (
        [trial["state"] for trial in listed]
        == ["done"] * trials
        == ["done"] * risks["seed"].nunique()
    )


@pytest.mark.long
def test_a_search_runs_as_a_job_on_a_bucket(cli, tiny, cluster, bucket):
    sweep = tiny("""
        search:
          space: {train.lr: {loguniform: [1e-4, 1e-1]}}
          num_samples: 6
          search_alg: optuna
          scheduler: {margin: 0}
          confirm: 1
    """)
    uri = bucket.uri("search")
    status, output = finished(
        "run", sweep, "--results", uri, "--address", cluster.url, env=cluster.env
    )
    assert status == 0, output
    assert cli("pull", uri).status == cli("best", sweep).status == 0
    samples = cotsweep.load_samples("results")
    assert (len(samples), set(samples["state"])) == (6, {"done", "pruned"})
    assert set(cotsweep.load("results")["seed"].dropna()) == {1}
