"""Runs jobs as Ray Tune trials. Tune schedules them and keeps nothing that matters."""

import dataclasses
import logging
import pickle
import tempfile
import time
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cotsweep.engine.progress import Placement, Progress
from cotsweep.engine.runners.cluster import Cluster, environment
from cotsweep.engine.runners.context import Node, RunContext, check_fits, place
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


class Reporter(tune.Callback):
    def __init__(self, context: RunContext, wait_note: str) -> None:
        self.context, self.wait_note = context, wait_note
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
        if "state" in result:
            self.context.report(
                Progress(**{f.name: result[f.name] for f in dataclasses.fields(Progress)})
            )

    def on_trial_recover(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any
    ) -> None:
        job, error = trial.config["job"], trial.get_pickled_error()
        node, text = self.nodes.pop(job, None), str(error)
        self.context.report(Progress(job, "waiting", notes=(LOST_NOTE,)))
        if (
            getattr(error, "preempted", False)
            or "node has died" in text
            or "node was terminated" in text
        ):
            return
        # A worker often dies before Ray notices that its node has, so that is asked again later.
        reason = text.strip().splitlines()[-1][:200]
        if not self.context.may_retry(job, reason, counts=partial(_is_alive, node)):
            trial.config["abandoned"], trial.max_failures = True, 0

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        if self.wait_note and time.monotonic() > self.last_news + EXPLAIN_WAIT_SECONDS:
            self.context.note(self.wait_note)
            self.wait_note = ""


class StopOnRequest(tune.Stopper):
    def __init__(self, context: RunContext) -> None:
        self.stop = context.stop

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.stop.is_set()


def _sees(path: str) -> bool:
    import os

    return os.path.exists(path)


def check_shared(store: Store, cluster: Cluster) -> None:
    """Refuses a results folder that only some of the cluster's machines can see."""
    if cluster.private or not store.files.is_local:
        return
    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    with store.files.marker() as marker:
        probe = ray.remote(num_cpus=0)(_sees)
        pinned = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in others)
        asked = [probe.options(scheduling_strategy=pin).remote(marker) for pin in pinned]
        if not any(node["Resources"].get("CPU") for node in ray.nodes() if node["Alive"]):
            asked.append(probe.options(num_cpus=1).remote(marker))  # the autoscaler's first worker
        for answer in asked:
            try:
                shared = ray.get(answer)
            except ray.exceptions.RayError:
                continue  # that node has just been lost
            if not shared:
                raise InputError(
                    f"'{store.files.label}' is not shared by all the cluster's machines; give "
                    "--results a bucket (s3://... or gs://...) or a folder that they all mount"
                )


def pending_trials(placements: Sequence[Placement], cluster: Cluster) -> int:
    """Pending trials are what the autoscaler sees, so there must be enough to fill the cluster.

    More only slow Tune down.
    """

    def fitting(placement: Placement, node: Node) -> int:
        by_gpus = node.gpus / placement.gpus if placement.gpus else node.cpus
        return int(min(node.cpus / placement.threads, by_gpus))

    most = max(sum(fitting(p, node) for node in cluster.nodes) for p in set(placements))
    return min(len(placements), most if cluster.complete else max(most, PENDING_IF_UNKNOWN))


def _wait_note(first: Placement, cluster: Cluster) -> str:
    if cluster.private:
        return ""
    unknown = "the cluster's node types are unknown, so one may never come"
    outlook = "the autoscaler has been asked for one" if cluster.complete else unknown
    return f"waiting for a node with {first.threads} free CPUs and {first.gpus:g} GPUs; {outlook}"


def run_on(cluster: Cluster, context: RunContext) -> None:
    placements = [place(job, cluster.nodes, context.limits) for job in context.jobs]
    if cluster.complete:
        check_fits(placements, cluster.nodes)
    location = context.store.files.location
    configs = [
        {
            "job": job.id,
            "cpus": p.threads,
            "gpus": p.gpus,
            "order": pickle.dumps((job, location, p)),
        }
        for job, p in zip(context.jobs, placements, strict=True)
    ]
    for name in ("ray.tune", "ray.air", "ray.train"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    settings = TUNE_SETTINGS | {
        "TUNE_MAX_PENDING_TRIALS_PG": str(pending_trials(placements, cluster))
    }
    with tempfile.TemporaryDirectory() as scratch, environment(settings), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tune.Tuner(
            tune.with_resources(JobTrainable, lambda c: {"cpu": c["cpus"], "gpu": c["gpus"]}),
            tune_config=tune.TuneConfig(
                search_alg=InOrder(configs, context.limits.max_concurrent),
                num_samples=len(configs),
                reuse_actors=True,
                trial_name_creator=lambda trial: trial.config["job"],
                trial_dirname_creator=lambda trial: trial.config["job"],
            ),
            run_config=tune.RunConfig(
                name="cotsweep",
                storage_path=scratch,
                verbose=0,
                stop=StopOnRequest(context),
                callbacks=[Reporter(context, _wait_note(placements[0], cluster))],
                failure_config=tune.FailureConfig(max_failures=-1),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


class InOrder(tune.search.Searcher):
    """Hands Tune the jobs as they were sorted, at most `limit` at a time."""

    def __init__(self, configs: list[dict[str, Any]], limit: int | None) -> None:
        super().__init__()
        self.remaining, self.free = configs[::-1], limit or len(configs)

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if not self.remaining:
            return self.FINISHED
        if not self.free:
            return None
        self.free -= 1
        return self.remaining.pop()

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self.free += 1

    def get_state(self) -> dict[str, Any]:
        return {}
