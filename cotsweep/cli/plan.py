"""`cotsweep plan` and `cotsweep status`. Neither writes anything."""

import json
import os
import socket
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from cotsweep.cli import console
from cotsweep.engine import estimate
from cotsweep.engine.plan import RunPlan
from cotsweep.engine.records import scale_last_run
from cotsweep.engine.runners.context import this_machine
from cotsweep.store import Store
from cotsweep.sweep.jobs import Job
from cotsweep.sweep.names import flat_config, value_text

STALE_SECONDS = 90.0  # a worker that has been silent this long is taken for dead
STATES = ("done", "running", "failed", "waiting")


def _is_alive(heartbeat: dict[str, Any]) -> bool:
    if heartbeat["host"] == socket.gethostname() and os.name == "posix":
        try:
            os.kill(heartbeat["pid"], 0)  # signal 0 only asks whether the process exists
        except ProcessLookupError:
            return False
        except PermissionError:
            pass
    return bool(time.time() < heartbeat["time"] + STALE_SECONDS)


class States:
    def __init__(self, store: Store) -> None:
        self.contents, self.failures = store.contents(), store.notes("failures")
        self.running = {
            job: beat for job, beat in store.notes("running").items() if _is_alive(beat)
        }

    def of(self, job: str, evals: Sequence[str]) -> tuple[str, str]:
        """The state, and a detail."""
        if all(self.contents.has(job, evaluation) for evaluation in evals):
            return "done", ""
        if beat := self.running.get(job):
            return "running", f"{beat['state']}, {beat['share']:.0%}, step {beat['step']:,}"
        if job in self.failures:
            return "failed", self.failures[job]["cause"]
        return "waiting", "trained; an evaluation is missing" * (job in self.contents.owners)


def _config(job: Job) -> dict[str, Any]:
    return {**job.trial.config, "eval": job.evals[0].config}


def _shared_settings(jobs: Sequence[Job]) -> list[str]:
    shared = flat_config(_config(jobs[0]))
    distinct = {id(s): s for job in jobs for s in (*job.trial.sections, *job.evals)}.values()
    for section in distinct:
        for key in [key for key in shared if key.startswith(section.prefix)]:
            if section.config.get(key.partition(".")[2]) != shared[key]:
                del shared[key]
    for key in ("mode", "seed"):
        if len({getattr(job.trial, key) for job in jobs}) > 1:
            del shared[key]
    sections = (*jobs[0].trial.sections, jobs[0].evals[0])
    unused = {f"{s.prefix}.{name}" for s in sections for name in s.config.keys() - s.identity}
    lines: dict[str, list[str]] = {}
    for key, value in shared.items():
        prefix, _, name = key.rpartition(".")
        if key not in jobs[0].trial.inactive_keys | unused:
            lines.setdefault(prefix or "trial", []).append(f"{name}={value_text(value)}")
    return [f"  {section + ':':10}{' '.join(values)}" for section, values in lines.items()]


def plan(
    sweeps: Sequence[str], results: str, scale: str | None, overrides: Sequence[str], as_json: bool
) -> int:
    store = Store(results)
    work, states = RunPlan(sweeps, store, scale, overrides, [this_machine()]), States(store)
    state = {job.id: states.of(job.id, [e.id for e in job.evals])[0] for job in work.jobs}
    seconds = {job.id: left for job, left in work.left.items()}
    if as_json:
        trials = [
            {
                "id": job.id,
                "name": work.model_names[job.id],
                "state": state[job.id],
                "config": _config(job),
                "evals": [e.id for e in job.evals],
            }
            for job in work.jobs
        ]
        left = {
            "seconds": estimate.wall_seconds(seconds.values(), work.slots),
            "gpu_hours" if work.gpus else "core_hours": sum(seconds.values()) / 3600,
            "basis": work.throughput.basis,
        }
        print(json.dumps({"scale": work.scales, "trials": trials, "left": left}))
        return 0
    print(work.headline(), "", sep="\n")
    rows = [
        (
            job.id[:8],
            work.model_names[job.id],
            "{layers}/{heads}/{width}".format(**job.trial.model.config),
            state[job.id],
            console.duration(seconds[job.id]) if job.id in seconds else "",
        )
        for job in work.jobs
    ]
    if rows:
        print(console.table(("id", "trial", "layers/heads/width", "state", "time"), rows))
        print("\nIn every trial:", *_shared_settings(work.jobs), "", sep="\n")
    stored = sum(value == "done" for value in state.values())
    left_text = (
        f" Left: {work.cost_text(list(seconds.values()))}, {work.throughput.basis}."
        if seconds
        else ""
    )
    print(f"{console.count(len(work.jobs), 'model')}, {stored:,} stored.{left_text}")
    return 0


def status(
    sweeps: Sequence[str], results: str, scale: str | None, overrides: Sequence[str], as_json: bool
) -> int:
    store = Store(results)
    if sweeps:
        scale = scale or scale_last_run(store, sweeps)
        work = RunPlan(sweeps, store, scale, overrides, [this_machine()])
        requests = [work.request(sweep) for sweep in work.sweeps]
    else:
        requests = [r for r in store.require().requests() if scale in (None, r.scale)]
    states = States(store)
    listed: list[dict[str, Any]] = []
    for request in requests:
        trials = []
        for trial in request.trials:
            state, detail = states.of(trial["id"], trial["evals"])
            trials.append(
                {"id": trial["id"], "name": trial["name"], "state": state, "detail": detail}
            )
        for owner, evaluation in request.wanted():
            if owner in states.failures and not any(owner == trial["id"] for trial in trials):
                state, detail = states.of(owner, [evaluation])
                trials.append({"id": owner, "name": "baselines", "state": state, "detail": detail})
        listed.append(
            {
                "sweep": request.sweep,
                "scale": request.scale,
                "set": request.overrides,
                "trials": trials,
            }
        )
        if not as_json:
            counts = Counter(trial["state"] for trial in trials)
            print(
                f"{request.sweep}, {request.stamp}: "
                + ", ".join(f"{counts[s]:,} {s}" for s in STATES if counts[s])
            )
            rows = [(f"  {t['id'][:8]}", t["name"], t["state"], t["detail"]) for t in trials]
            print(console.table(("  id", "trial", "state", ""), rows), end="\n\n")
    if as_json:
        distinct = {trial["id"]: trial for entry in listed for trial in entry["trials"]}
        print(json.dumps({"sweeps": listed, "trials": list(distinct.values())}))
    return 0
