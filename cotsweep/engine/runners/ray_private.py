"""Every use of Ray that is not public API. Check each again before allowing a newer Ray."""

import contextlib
import logging
from collections.abc import Iterator

# Holds a task to the head node.
ON_HEAD = {"node:__internal_head__": 0.001}
# The option of `ray.init` that binds a new Ray to loopback.
ON_LOOPBACK = {"_node_ip_address": "127.0.0.1"}


def stay_on_loopback() -> None:
    """What RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 does, for a Ray that was imported without it."""
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False


def before_init() -> None:
    from ray._private import worker
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    # Or else Ray prints a paragraph for each lost worker, whatever `log_to_driver` says.
    worker._worker_logs_enabled = False
    AuthenticationTokenLoader.instance().reset_cache()  # an earlier Ray had another token


def quiet_job_uploads() -> None:
    for name in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
        logging.getLogger(name).setLevel(logging.ERROR)


@contextlib.contextmanager
def aws_keys_withheld() -> Iterator[None]:
    """Stops Tune from copying AWS keys into its actors' runtime environment, which Ray stores."""
    from ray.tune.execution import class_cache

    copied = class_cache.ENV_VARS_TO_PROPAGATE
    class_cache.ENV_VARS_TO_PROPAGATE = {name for name in copied if not name.startswith("AWS_")}
    try:
        yield
    finally:
        class_cache.ENV_VARS_TO_PROPAGATE = copied
