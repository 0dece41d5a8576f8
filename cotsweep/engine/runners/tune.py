"""Runs jobs as Ray Tune trials. Tune schedules them and keeps nothing that matters."""

import dataclasses
import logging
import pickle
import tempfile
import time
import warnings
from collections import deque
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cotsweep.engine.progress import Placement, Progress
from cotsweep.engine.runners import ray_private
from cotsweep.engine.runners.cluster import Cluster, environment
from cotsweep.engine.runners.context import (
    Node,
    QueuedJob,
    RunContext,
    capacity,
    check_fits,
    place,
    spoils_worker,
)
from cotsweep.engine.runners.launch import pack
from cotsweep.engine.runners.trainable import JobTrainable
from cotsweep.errors import InputError
from cotsweep.store import Store

EXPLAIN_WAIT_SECONDS = 30.0
PENDING_IF_UNKNOWN = 256
LOST_NOTE = "a worker was lost, so its trial resumes from its checkpoint"
TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


def _is_alive(node: str | None) -> bool:
    return node is None or any(n["NodeID"] == node and n["Alive"] for n in ray.nodes())


def _latest_error(trial: TuneTrial) -> str:
    """`trial.get_error` looks in Tune's storage, where the file arrives only much later."""
    return Path(trial.error_file).read_text().rpartition("Failure # ")[2].strip()


class Reporter(tune.Callback):
    """Passes progress on, and decides what becomes of a job that failed or whose worker died."""

    def __init__(self, context: RunContext, searcher: "InOrder", wait_note: str) -> None:
        self.context, self.searcher, self.wait_note = context, searcher, wait_note
        self.nodes: dict[str, str] = {}  # where each running job is
        self.last_news = time.monotonic()

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks for a restore that never comes

    def on_trial_result(
        self,
        iteration: int,
        trials: list[TuneTrial],
        trial: TuneTrial,
        result: dict[str, Any],
        **info: Any,
    ) -> None:
        self.nodes[trial.config["job"]], self.last_news = result["node"], time.monotonic()
        if "state" not in result:
            return
        progress = Progress(**{f.name: result[f.name] for f in dataclasses.fields(Progress)})
        if spoils_worker(progress):
            trial.max_failures = 0  # its next step raises, which ends the trial and its actor
        if retry := self.context.report_or_retry(self.searcher.started[trial.trial_id], progress):
            self.searcher.waiting.appendleft(retry)

    def on_trial_recover(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any
    ) -> None:
        job, error = trial.config["job"], _latest_error(trial)
        node, reason = self.nodes.pop(job, None), error.splitlines()[-1]
        if "raised in its creation task" in error and not reason.startswith("ray.exceptions."):
            self.context.fail(job, reason)
        else:
            self.context.report(Progress(job, "waiting", notes=(LOST_NOTE,)))
            if "node has died" in error or "node was terminated" in error:
                return
            # A worker often dies before Ray notices that its node has, so that is asked again.
            if self.context.may_retry(job, reason[:200], counts=partial(_is_alive, node)):
                return
        trial.config["abandoned"], trial.max_failures = True, 0  # Tune has queued it already

    def on_trial_error(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any
    ) -> None:
        """Tune drops a trial whose reused worker dies before it starts, despite `max_failures`."""
        if trial.max_failures != 0:  # or it was ended here, on purpose
            self.searcher.waiting.appendleft(self.searcher.started[trial.trial_id])

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        if self.wait_note and time.monotonic() > self.last_news + EXPLAIN_WAIT_SECONDS:
            self.context.note(self.wait_note)
            self.wait_note = ""


class StopOnRequest(tune.Stopper):
    """Stops every trial once the run is interrupted."""

    def __init__(self, context: RunContext) -> None:
        self.stop = context.stop

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.stop.is_set()


def _sees(path: str) -> bool:
    return Path(path).exists()


def _answer(question: "ray.ObjectRef[bool]") -> bool | None:
    """None if the node that was asked has been lost or scaled down."""
    try:
        return ray.get(question)
    except ray.exceptions.RayError:
        return None


def check_shared(store: Store, cluster: Cluster) -> None:
    """Refuses a results folder that only some of the cluster's machines can see."""
    if cluster.private or not store.files.is_local:
        return
    here = ray.get_runtime_context().get_node_id()
    cpus = {n["NodeID"]: n["Resources"].get("CPU") for n in ray.nodes() if n["Alive"]}
    with store.files.marker() as marker:
        probe = ray.remote(num_cpus=0)(_sees)
        pins = {n: NodeAffinitySchedulingStrategy(n, soft=False) for n in cpus if n != here}
        asked = {
            n: probe.options(scheduling_strategy=pin).remote(marker) for n, pin in pins.items()
        }
        sees = {here: True} | {node: _answer(question) for node, question in asked.items()}
        if False not in sees.values() and not any(cpus[n] and sees[n] for n in cpus):
            # No machine that can train has answered, so the autoscaler's next one is asked.
            sees["next"] = _answer(probe.options(num_cpus=1).remote(marker))
    if False in sees.values():
        raise InputError(
            f"'{store.files.label}' is not shared by all the cluster's machines; give "
            "--results a bucket (s3://... or gs://...) or a folder that they all mount"
        )


def pending_trials(placements: Sequence[Placement], cluster: Cluster) -> int:
    """Pending trials are what the autoscaler sees, so there must be enough to fill the cluster.

    More only slow Tune down.
    """
    most = max(capacity(placement, cluster.nodes) for placement in set(placements))
    return min(len(placements), most if cluster.complete else max(most, PENDING_IF_UNKNOWN))


def _wait_note(first: Placement, cluster: Cluster) -> str:
    if cluster.private:
        return ""
    unknown = "the cluster's node types are unknown, so one may never come"
    outlook = "the autoscaler has been asked for one" if cluster.complete else unknown
    return f"waiting for a node with {first.threads} free CPUs and {first.gpus:g} GPUs; {outlook}"


def run_on(cluster: Cluster, context: RunContext) -> None:
    """Runs the context's jobs until each has ended, or `context.stop` is set."""
    waiting = deque(
        QueuedJob(job, place(job, cluster.nodes, context.limits)) for job in context.jobs
    )
    if cluster.complete:
        check_fits([queued.placement for queued in waiting], cluster.nodes)
    for name in ("ray.tune", "ray.air", "ray.train"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    # A job may be queued again after Tune was told that no more will come.
    while waiting and not context.stop.is_set():
        _fit(waiting, cluster, context)
        waiting.extend(context.take_added(cluster.nodes))


def _fit(waiting: deque[QueuedJob], cluster: Cluster, context: RunContext) -> None:
    placements = [queued.placement for queued in waiting]
    pending = {"TUNE_MAX_PENDING_TRIALS_PG": str(pending_trials(placements, cluster))}
    searcher = InOrder(waiting, context, cluster.nodes)
    # The location may hold a secret, and Tune writes each trial's config to disk.
    trainable = tune.with_parameters(JobTrainable, results=context.store.files.location)
    with (
        tempfile.TemporaryDirectory() as scratch,
        environment(TUNE_SETTINGS | pending),
        ray_private.aws_keys_withheld(),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        tune.Tuner(
            tune.with_resources(trainable, lambda c: {"cpu": c["cpus"], "gpu": c["gpus"]}),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=-1,  # until the searcher has finished
                reuse_actors=True,
                trial_name_creator=lambda trial: trial.config["job"],
                trial_dirname_creator=lambda trial: f"{trial.config['job']}-{trial.trial_id}",
            ),
            run_config=tune.RunConfig(
                name="cotsweep",
                storage_path=scratch,
                verbose=0,
                stop=StopOnRequest(context),
                callbacks=[Reporter(context, searcher, _wait_note(placements[0], cluster))],
                failure_config=tune.FailureConfig(max_failures=-1),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


class InOrder(tune.search.Searcher):
    """Hands Tune the waiting jobs from the left, at most `--max-concurrent` at a time."""

    def __init__(
        self, waiting: deque[QueuedJob], context: RunContext, nodes: Sequence[Node]
    ) -> None:
        super().__init__()
        self.waiting, self.context, self.nodes = waiting, context, nodes
        self.limit = context.limits.max_concurrent
        self.started: dict[str, QueuedJob] = {}  # by Tune's trial id
        self.running: set[str] = set()

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        self.waiting.extend(self.context.take_added(self.nodes))
        if not self.waiting:  # until it has finished, Tune keeps an idle actor, and so its node
            return None if self.context.expects_more() else self.FINISHED
        if self.limit and len(self.running) >= self.limit:
            return None
        queued = self.started[trial_id] = self.waiting.popleft()
        self.running.add(trial_id)
        return {
            "job": queued.job.id,
            "cpus": queued.placement.threads,
            "gpus": queued.placement.gpus,
            "packed": pickle.dumps(pack(queued)),
        }

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self.running.discard(trial_id)

    def get_state(self) -> dict[str, Any]:
        return {}

    __getstate__ = get_state  # Tune pickles it for a restore that never comes
