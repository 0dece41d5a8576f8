"""`cotsweep plan` and `cotsweep status`. Neither writes anything."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from cotsweep.cli import console
from cotsweep.config.settings import AS_WRITTEN
from cotsweep.engine import estimate
from cotsweep.engine.plan import RunPlan
from cotsweep.engine.records import scale_last_run
from cotsweep.engine.runners.context import Limits, this_machine
from cotsweep.engine.search.standings import values_text
from cotsweep.engine.states import STATES, States
from cotsweep.store import Store
from cotsweep.sweep.jobs import Job
from cotsweep.sweep.names import flat_config, value_text
from cotsweep.system import machine


def what_is_left(plan: RunPlan, noun: str = "trial") -> str:
    """The work, how much of it is stored, and what the rest costs: for a search, as a range."""
    unfinished = {job.id for job in plan.left} | plan.diverged.keys()
    stored = sum(job.id not in unfinished for job in plan.jobs)
    text = f"{console.count(len(plan.jobs), noun)}, {stored:,} stored."
    if plan.standings:
        wanted = console.count(sum(one.wanted for one in plan.standings), "sample")
        settled = sum(len(one.samples) - len(one.unsettled()) for one in plan.standings)
        cells = f"A search of {wanted} in {console.count(len(plan.standings), 'cell')}"
        text = f"{cells}, {settled:,} stored." + (f" To report: {text}" if plan.jobs else "")
    if not (plan.left or plan.samples_left):
        return text
    unit, ends = "GPU" if plan.uses_gpus else "core", plan.seconds_range
    wall = dict.fromkeys(console.duration(estimate.wall_seconds(end, plan.slots)) for end in ends)
    hours = dict.fromkeys(f"{sum(end) / 3600:,.1f}" for end in ends)
    slots = console.count(plan.slots, unit)
    return f"{text} Left: about {' to '.join(wall)} on {slots} ({' to '.join(hours)} {unit}-hours)."


def headline(plan: RunPlan) -> str:
    """Which scale runs, why, and what the paper's would cost."""
    if plan.scales == AS_WRITTEN:
        reason = f"the sweep fixes its scale, or has none named '{plan.wanted_scale}'"
        return f"Scale: as written, since {reason}."
    reach = "a GPU is in reach" if plan.gpus else "no GPU is in reach"
    line = f"Scale: {plan.scales}, {'as asked' if plan.scale else f'because {reach}'}."
    if not (jobs := plan.at_paper_scale()):
        return line
    on_gpu = estimate.throughput(plan.store, "cuda", per_card=len(jobs))
    seconds = sum(map(on_gpu.seconds, jobs))
    here = console.duration(estimate.wall_seconds(map(plan.throughput.seconds, jobs), plan.slots))
    is_long = seconds >= console.HOURS_FROM_SECONDS
    there = (
        f"{seconds / 3600:,.0f} GPU-hours" if is_long else f"{console.duration(seconds)} on a GPU"
    )
    cost = f"about {here} here, or {there} ({on_gpu.basis})"
    return f"{line} All of paper scale would take {cost}."


def introduction(plan: RunPlan) -> str:
    advice = [plan.precision_note(), "" if plan.gpus else machine.gpu_problem()]
    notes = dict.fromkeys(filter(None, [*plan.notes, *advice]))
    return "\n".join([headline(plan), *(f"note: {note}" for note in notes)])


def _config(job: Job) -> dict[str, Any]:
    return {**job.trial.config, "eval": job.evals[0].config}


def _sample_name(sample: Mapping[str, Any]) -> str:
    return f"{sample['cell']} #{sample['index']} {values_text(sample['values'])}"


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
    sweeps: Sequence[str],
    results: str,
    scale: str | None,
    overrides: Sequence[str],
    as_json: bool,
    cpus_per_trial: int = 1,
    gpus_per_trial: float | None = None,
    max_concurrent: int | None = None,
) -> int:
    store, limits = Store(results), Limits(cpus_per_trial, gpus_per_trial, max_concurrent)
    planned = RunPlan(sweeps, store, scale, overrides, [this_machine()], limits=limits)
    planned.refuse_oversized()
    states = States(store, [job.id for job in planned.jobs])
    state = {job.id: states.of(job.id, [e.id for e in job.evals]).state for job in planned.jobs}
    seconds = {job.id: left for job, left in planned.left.items()}
    samples = [row for standing in planned.standings for row in standing.rows()]
    if as_json:
        trials = [
            {
                "id": job.id,
                "name": planned.model_names[job.id],
                "state": state[job.id],
                "config": _config(job),
                "evals": [e.id for e in job.evals],
            }
            for job in planned.jobs
        ]
        least, most = planned.seconds_range
        left = {
            "seconds": estimate.wall_seconds(most, planned.slots),
            "least_seconds": estimate.wall_seconds(least, planned.slots),
            "gpu_hours" if planned.uses_gpus else "core_hours": sum(most) / 3600,
            "basis": planned.throughput.basis,
        }
        found = {"scale": planned.scales, "trials": trials, "left": left, "notes": planned.notes}
        print(json.dumps(found | {"samples": samples}))
        return 0
    print(introduction(planned), "", sep="\n")
    rows = [
        (
            job.id[:8],
            planned.model_names[job.id],
            "{layers}/{heads}/{width}".format(**job.trial.model.config),
            state[job.id],
            console.duration(seconds[job.id]) if job.id in seconds else "",
        )
        for job in planned.jobs
    ]
    if rows:
        print(console.table(("id", "trial", "layers/heads/width", "state", "time"), rows))
        print("\nIn every trial:", *_shared_settings(planned.jobs), "", sep="\n")
    if samples:
        listed = [(s["trial"][:8], _sample_name(s), s["state"]) for s in samples]
        print(console.table(("id", "sample", "state"), listed), end="\n\n")
    basis = f" Estimated {planned.throughput.basis}." if seconds or planned.samples_left else ""
    print(what_is_left(planned, "model") + basis)
    return 0


def status(
    sweeps: Sequence[str], results: str, scale: str | None, overrides: Sequence[str], as_json: bool
) -> int:
    store = Store(results)
    if sweeps:
        scale = scale or scale_last_run(store, sweeps)
        planned = RunPlan(sweeps, store, scale, overrides, [this_machine()])
        requests = [planned.request(sweep) for sweep in planned.sweeps]
    else:
        requests = [r for r in store.require().requests() if scale in (None, r.scale)]
    states = States(store, {owner for request in requests for owner, _ in request.wanted()})
    listed: list[dict[str, Any]] = []
    for request in requests:
        trials, reported = [], {trial["id"] for trial in request.trials}
        for trial in request.trials:
            state, detail = states.of(trial["id"], trial["evals"])
            trials.append(
                {"id": trial["id"], "name": trial["name"], "state": state, "detail": detail}
            )
        for sample in (request.search or {}).get("samples", ()):
            for trial in (t for t in sample["trials"] if t not in reported):
                state, detail = states.of_sample(trial, sample)
                name = _sample_name(sample)
                trials.append({"id": trial, "name": name, "state": state, "detail": detail})
        for owner, evaluation in request.wanted():
            state, detail = states.of(owner, [evaluation])
            if state in ("failed", "damaged") and all(owner != trial["id"] for trial in trials):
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
