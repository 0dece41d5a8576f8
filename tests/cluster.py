"""A real multi-node Ray with its real autoscaler, and an S3 server, all on this machine."""

import contextlib
import json
import os
import secrets
import select
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import urllib.request
from pathlib import Path

import psutil
from helpers import kill, wait_for

BIN = Path(sys.executable).parent
HEAD_ID = "f" * 51 + "00000"  # what Ray's fake provider calls the head
KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "s3cr3t-of-the-bucket"}
LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Bucket:
    """moto's S3 server behind a relay. While `down`, the relay cuts every connection."""

    def __init__(self, stack):
        self.down, inner, bucket = False, free_port(), self
        words = [BIN / "moto_server", "-H", "127.0.0.1", "-p", str(inner)]
        server = stack.enter_context(
            subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        )
        stack.callback(server.kill)
        wait_for(lambda: answers(inner))
        LOCAL.open(urllib.request.Request(f"http://127.0.0.1:{inner}/bucket", method="PUT")).close()

        class Relay(socketserver.BaseRequestHandler):
            def handle(self):
                with (
                    contextlib.suppress(OSError),
                    socket.create_connection(("127.0.0.1", inner)) as far,
                ):
                    other = {self.request: far, far: self.request}
                    while not bucket.down:
                        for end in select.select(list(other), [], [], 0.1)[0]:
                            if not (data := end.recv(65536)):
                                return
                            other[end].sendall(data)

        relay = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)
        relay.daemon_threads, self.port = True, relay.server_address[1]
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        stack.callback(relay.shutdown)

    def break_down(self, requests):
        self.down = requests == "all"

    def uri(self, name):
        return f"s3://bucket/{name}?endpoint_override=127.0.0.1:{self.port}&scheme=http&region=us-east-1"


class Cluster:
    """A head without CPUs, and from zero to two workers with a logical GPU each."""

    def __init__(self, stack):
        self.home = Path(
            stack.enter_context(
                tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True)
            )
        )
        self.token, port, dashboard = secrets.token_hex(16), free_port(), free_port()
        self.address, self.url = f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard}"
        worker = {"CPU": 1, "GPU": 1, "object_store_memory": 100 * 2**20}
        config = {
            "cluster_name": "test",
            "max_workers": 2,
            "idle_timeout_minutes": 0.3,  # long enough for the next test to find them
            "provider": {
                "type": "external",
                "module": "fake_nodes.Provider",
                "gcs_address": self.address,
                "head_node_id": HEAD_ID,
                "launch_multiple": True,
                "use_node_id_as_ip": True,
                "disable_node_updaters": True,
                "disable_launch_config_check": True,
            },
            **{f"{which}setup_commands": [] for which in ("", "head_", "worker_")},
            **{f"{which}_start_ray_commands": [] for which in ("head", "worker")},
            "initialization_commands": [],
            "cluster_synced_files": [],
            "file_mounts": {},
            "auth": {},
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
                "gpu": {"resources": worker, "node_config": {}, "min_workers": 0, "max_workers": 2},
            },
        }
        # With this file in its home, Ray does not ask the cloud metadata addresses where it is.
        (path := self.home / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
        self.env = (
            os.environ
            | KEYS
            | {
                "HOME": str(self.home),
                "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
                "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
                "RAY_USAGE_STATS_ENABLED": "0",
                "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
                "RAY_AUTH_TOKEN": self.token,
                "RAY_TMPDIR": str(self.home),
            }
        )
        on_head = {
            "RAY_AUTH_MODE": "token",
            "PYTHONPATH": str(Path(__file__).parent),
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
            "RAY_worker_niceness": "0",
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        }
        quick = {"health_check_initial_delay_ms": 1000, "health_check_period_ms": 500}
        words = [
            BIN / "ray",
            "start",
            "--head",
            "--block",
            "--num-cpus=0",
            "--num-gpus=0",
            f"--port={port}",
            # Other tests run a Ray meanwhile, so no port is left at its default.
            f"--dashboard-agent-listen-port={free_port()}",
            "--min-worker-port=0",
            "--max-worker-port=0",
            f"--dashboard-port={dashboard}",
            f"--object-store-memory={100 * 2**20}",
            f"--autoscaling-config={path}",
            f"--system-config={json.dumps(quick)}",
        ]
        log = stack.enter_context((self.home / "head.log").open("w"))
        self.head = head = stack.enter_context(
            psutil.Popen(words, env=self.env | on_head, stdout=log, stderr=log)
        )
        stack.callback(lambda: kill(self.processes("")))
        wait_for(lambda: head.poll() is not None or "runtime started" in Path(log.name).read_text())
        assert head.poll() is None, Path(log.name).read_text()

    def processes(self, part, without=None):
        """The head and its descendants that have this in their command lines."""
        found = []
        for process in [self.head, *self.head.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                words = " ".join(process.cmdline())
                if part in words and not (without and without in words):
                    found.append(process)
        return found

    def workers(self):
        return self.processes("raylet/raylet --", without=HEAD_ID)
