"""Ray's Jobs API: a run whose driver lives on the cluster, and outlives this machine."""

import contextlib
import logging
import os
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from cotsweep.engine.runners import ray_private
from cotsweep.engine.runners.cluster import QUIET, environment
from cotsweep.errors import InputError
from cotsweep.store.files import without_secrets

if TYPE_CHECKING:
    from ray.job_submission import JobDetails

POLL_SECONDS = 2.0
PATIENCE_SECONDS = 60.0  # how long the cluster may be silent before following is given up
STOP_SECONDS = "60"  # for a cancelled run's trials to checkpoint; Ray's default is 3
MARK = "cotsweep"  # the metadata key of cotsweep's jobs; its value is a hash of what they run


class Jobs:
    """A client of one cluster's Jobs API, whose errors become `InputError`."""

    def __init__(self, address: str) -> None:
        if address != without_secrets(address):
            raise InputError("--address must hold no password; set RAY_AUTH_TOKEN for a token")
        if not address.startswith(("http://", "https://")):
            raise InputError(f"--address must be a cluster's http://HOST:PORT, not '{address}'")
        self.address = address
        has_token = {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys()
        if has_token or Path("~/.ray/auth_token").expanduser().exists():
            os.environ.setdefault("RAY_AUTH_MODE", "token")
        from ray.job_submission import JobSubmissionClient

        logging.getLogger("ray").setLevel(logging.ERROR)
        ray_private.quiet_job_uploads()
        # Ray would let these variables win over the address that it is given.
        chosen = dict.fromkeys(("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"), address)
        with self._explained(), environment(QUIET | chosen):
            self.client = JobSubmissionClient(address)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        from ray.exceptions import AuthenticationError

        try:
            yield
        except AuthenticationError:
            raise InputError(
                f"the cluster at {self.address} wants its token: set RAY_AUTH_TOKEN, or copy the "
                "head's ~/.ray/auth_token to this machine"
            ) from None
        except RuntimeError as error:
            raise InputError(f"the cluster at {self.address} refused: {error}") from None
        except OSError:
            raise InputError(
                f"no Ray cluster answers at {self.address}; 'ray dashboard cluster.yaml' opens the "
                "tunnel to one"
            ) from None

    def ours(self) -> list["JobDetails"]:
        """cotsweep's jobs, oldest first."""
        with self._explained():
            found = [job for job in self.client.list_jobs() if MARK in (job.metadata or {})]
        return sorted(found, key=lambda job: job.start_time or 0)

    def running(self) -> list["JobDetails"]:
        return [job for job in self.ours() if not job.status.is_terminal()]

    def submit(
        self, command: str, folder: Path, fingerprint: str, variables: dict[str, str]
    ) -> str:
        variables = variables | {"RAY_JOB_STOP_WAIT_TIME_S": STOP_SECONDS, "PYTHONUNBUFFERED": "1"}
        with self._explained():
            job = self.client.submit_job(
                entrypoint=command,
                submission_id=f"cotsweep-{secrets.token_hex(4)}",
                runtime_env={"working_dir": str(folder), "env_vars": variables},
                metadata={MARK: fingerprint},
            )
        return str(job)

    def cancel(self, job: str) -> None:
        with self._explained():
            self.client.stop_job(job)

    def follow(self, job: str, show: Callable[[str], None]) -> "JobDetails | None":
        """Shows the job's lines until it ends, and returns its details; None if contact is lost."""
        shown, heard = 0, time.monotonic()
        while time.monotonic() < heard + PATIENCE_SECONDS:
            with contextlib.suppress(OSError, RuntimeError):
                details, log = self.client.get_job_info(job), self.client.get_job_logs(job)
                lines = log.split("\n")[:-1]
                for line in lines[shown:]:
                    if "job_manager.py" not in line and not line.startswith("Running entrypoint"):
                        show(line)
                shown, heard = len(lines), time.monotonic()
                if details.status.is_terminal():
                    return details
            time.sleep(POLL_SECONDS)
        return None
