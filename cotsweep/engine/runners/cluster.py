"""Starts a private Ray or joins one, and finds out what its nodes can ever offer."""

import contextlib
import logging
import os
import re
import secrets
import site
import socket
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from cotsweep.engine.runners import ray_private
from cotsweep.engine.runners.context import Node, this_machine, thread_environment
from cotsweep.errors import InputError
from cotsweep.system import bundled, machine

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_SCHEDULER_EVENTS": "0",
}
OBJECT_STORE_BYTES = 100 * 2**20  # only progress reports pass through it
# Ray adds some 70 bytes to its temporary folder for a socket, whose path may have 103.
LONGEST_TMPDIR = 30
# Memory in GB of the cards that Ray names. Others are taken to have Node's default.
CARD_MEMORY = {"A10G": 22, "L4": 22, "L40S": 44, "A100": 40, "H100": 78, "H200": 139}


@dataclass(frozen=True)
class Cluster:
    nodes: list[Node]  # one entry for each machine, up to the autoscaler's caps
    complete: bool  # whether nothing else can ever join
    private: bool  # whether this run started it


@contextlib.contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables for the length of the block."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _init(**options: Any) -> None:
    import ray

    ray_private.before_init()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ray.init(log_to_driver=False, logging_level=logging.CRITICAL, **options)


def _short_tmpdir() -> str:
    """The first usable temporary folder that leaves room for the names of Ray's sockets."""
    for folder in (os.environ.get("RAY_TMPDIR", ""), tempfile.gettempdir(), "/tmp", "/var/tmp"):
        if len(os.fsencode(folder)) <= LONGEST_TMPDIR and os.access(folder, os.W_OK):
            return folder
    raise InputError(
        f"Ray needs a folder whose path has at most {LONGEST_TMPDIR} characters; name one in "
        "RAY_TMPDIR, or pass --runner local"
    )


@contextlib.contextmanager
def private_ray() -> Iterator[Cluster]:
    """A Ray that listens on loopback alone, contacts nothing, and ends with this block."""
    # Ray reads this at import; without it, it swaps 127.0.0.1 for the machine's own address.
    loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    settings = QUIET | loopback | {"RAY_TMPDIR": _short_tmpdir()}
    with tempfile.TemporaryDirectory(prefix="cotsweep-") as home, environment(settings):
        import ray

        if ray.is_initialized():
            raise InputError("this program has already started Ray; pass address='auto' to use it")
        ray_private.stay_on_loopback()
        # Ray asks the cloud metadata addresses where it runs, unless its home holds this file.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        Path(home, ".ray").mkdir(mode=0o700)
        Path(home, ".ray", "auth_token").touch(mode=0o600)
        Path(home, ".ray", "auth_token").write_text(secrets.token_hex(32))
        paths = [str(bundled.PACKAGE.parent), os.environ.get("PYTHONPATH")]
        for_children = thread_environment(1) | {
            "HOME": home,
            "COTSWEEP_USER_HOME": str(Path.home()),
            "PYTHONUSERBASE": site.getuserbase(),
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        }
        node = this_machine()
        if node.gpus:
            for_children["CUDA_VISIBLE_DEVICES"] = ",".join(machine.gpu_ids())
        try:
            with environment(for_children):
                _init(
                    address="local",
                    num_cpus=machine.cores(),
                    num_gpus=node.gpus,
                    object_store_memory=OBJECT_STORE_BYTES,
                    include_dashboard=False,
                    **ray_private.ON_LOOPBACK,
                )
            yield Cluster([node], complete=True, private=True)
        finally:
            ray.shutdown(wait_for_processes=True)


def _node(resources: Mapping[str, float]) -> Node:
    cards = (name.partition(":")[2] for name in resources if name.startswith("accelerator_type:"))
    gigabytes = CARD_MEMORY.get(re.sub(r"-.*", "", next(cards, "")))
    memory = gigabytes * 1e9 if gigabytes else Node.gpu_bytes
    return Node(resources.get("CPU", 0), resources.get("GPU", 0), memory)


def _launcher_config() -> str:
    """Ray's APIs do not give the node types, but `ray up` leaves them in the head's home."""
    import ray

    def read() -> str:
        path = Path("~/ray_bootstrap_config.yaml").expanduser()
        return path.read_text() if path.exists() else ""

    on_head = ray.remote(num_cpus=0, resources=ray_private.ON_HEAD)(read)
    return str(ray.get(on_head.remote()))


def possible_nodes(config: Mapping[str, Any]) -> list[Node]:
    """Every machine that the autoscaler may run, each type up to its cap."""
    most = config.get("max_workers", 0)
    nodes = []
    for name, kind in config.get("available_node_types", {}).items():
        count = 1 if name == config["head_node_type"] else min(kind.get("max_workers", most), most)
        nodes += [_node(kind.get("resources", {}))] * count
    return nodes


def _shipped_code() -> dict[str, Any] | None:
    """Workers run this very cotsweep, whatever they have installed. A job has brought it along."""
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
        return None
    return {"py_modules": [str(bundled.PACKAGE)], "env_vars": bundled.version_variable()}


def _check_reachable(address: str) -> None:
    """Ray itself retries for many minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if not port.isdigit() or "://" in host:
        raise InputError(
            f"--address must be 'auto', HOST:PORT or http://HOST:PORT, not '{address}'"
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"no Ray cluster answers at {address}: {error}") from None


@contextlib.contextmanager
def joined_ray(address: str) -> Iterator[Cluster]:
    """Connects to a running cluster for the length of the block."""
    _check_reachable(address)
    with environment(QUIET):
        import ray

        ours = not ray.is_initialized()
        try:
            if ours:
                try:
                    _init(address=address, runtime_env=_shipped_code())
                except (ConnectionError, ray.exceptions.AuthenticationError) as error:
                    raise InputError(f"cannot join the Ray cluster at {address}: {error}") from None
            possible = possible_nodes(yaml.safe_load(_launcher_config()) or {})
            present = [_node(node["Resources"]) for node in ray.nodes() if node["Alive"]]
            others = [node for node in present if node not in possible]
            yield Cluster(possible + others, complete=bool(possible), private=False)
        finally:
            if ours:
                ray.shutdown()
