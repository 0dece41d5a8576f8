"""Jobs that act out faults in real worker processes, with a stand-in for the worker and no torch.

`main` runs them one at a time on a logical GPU, and writes reports.json.
"""

import dataclasses
import json
import os
import sys
import types
from pathlib import Path

from cotsweep.engine.progress import Progress
from cotsweep.engine.runners import context
from cotsweep.store import Store
from cotsweep.system import machine

ORDER = ["diverges", "plain", "spoils", "cannot-start", "crashes", "needs-a-card"]
RELAY = ["hands-over", "takes-over"]


@dataclasses.dataclass
class ScriptedJob:
    id: str

    def __setstate__(self, state):
        vars(self).update(state)
        sys.modules["cotsweep.engine.worker"] = types.SimpleNamespace(Attempt=Attempt)
        if self.id == "cannot-start":
            record(self.id)
            import a_module_that_is_missing  # noqa: F401


def record(job, **facts):
    names = ("TORCHINDUCTOR_COMPILE_THREADS", "CUDA_VISIBLE_DEVICES")
    facts |= {"job": job, "pid": os.getpid(), **{name: os.environ.get(name) for name in names}}
    if "ray" in sys.modules:
        ray_context = sys.modules["ray"].get_runtime_context()
        facts["runtime_env"] = ray_context.get_runtime_env_string()
        facts["assigned"] = ray_context.get_assigned_resources()["GPU"]
    with open(os.environ["STARTS"], "a") as starts:
        print(json.dumps(facts), file=starts)


class Attempt:
    def __init__(self, job, results, placement, stop):
        self.job, self.share = job.id, placement.gpus
        record(job.id, share=self.share)

    def take_turn(self, report_at):
        if self.job == "crashes":
            os._exit(9)
        causes = {
            "diverges": "diverged at step 3",
            "spoils": "AcceleratorError: device-side assert",
        }
        if self.job == "needs-a-card" and self.share < 1:
            causes[self.job] = "OutOfMemoryError: CUDA out of memory"
        cause = causes.get(self.job, "")
        return Progress(self.job, "failed" if cause else "done", cause=cause)


def unimportable(trainable):
    """As on a node that lacks one of cotsweep's own dependencies."""

    class Unimportable(trainable):
        def setup(self, config, results):
            raise ImportError("libarrow.so: cannot open shared object file")

    return Unimportable


def lost_between_jobs(trainable):
    """As on a spot machine that is taken away just as its worker is handed the next job."""

    class LostBetweenJobs(trainable):
        def reset(self, *args, **kwargs):
            os._exit(9)

    return LostBetweenJobs


def main(runner, results):
    machine._gpus = lambda: machine.Gpus({"3": 16 * 10**9})
    context.MAX_CRASHES = 2
    (store := Store(results)).create()
    reports = []
    limits = context.Limits(gpus_per_trial=0.3, max_concurrent=1)
    run = context.RunContext([*map(ScriptedJob, ORDER)], store, limits, reports.append, print)
    if runner == "local":
        from cotsweep.engine.runners.local import LocalRunner

        LocalRunner(run).run()
    else:
        from cotsweep.engine.runners.cluster import private_ray

        with private_ray() as cluster:
            from cotsweep.engine.runners import tune as tune_runner

            tune_runner.run_on(cluster, run)
            trainable = tune_runner.JobTrainable
            tune_runner.JobTrainable = lost_between_jobs(trainable)
            tune_runner.run_on(cluster, dataclasses.replace(run, jobs=[*map(ScriptedJob, RELAY)]))
            tune_runner.JobTrainable = unimportable(trainable)
            tune_runner.run_on(cluster, dataclasses.replace(run, jobs=[ScriptedJob("no-actor")]))
    Path("reports.json").write_text(json.dumps([*map(dataclasses.asdict, reports)]))
