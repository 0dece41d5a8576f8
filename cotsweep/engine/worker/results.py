"""Computes the rows that a job lacks, and writes them to the results folder."""

import datetime
import json
from collections.abc import Callable, Iterator

import pyarrow as pa
import torch
from pyarrow import compute

from cotsweep.engine import gaps
from cotsweep.engine.progress import Placement
from cotsweep.engine.worker import process, saved
from cotsweep.evaluation.curves import Curves
from cotsweep.store import Store, rows
from cotsweep.sweep.jobs import BaselineJob, Job, registry_for
from cotsweep.system import bundled

# `evaluate` or `evaluate_baselines`, given its model or task.
Evaluator = Callable[..., Iterator[float]]


def write_evaluations(
    store: Store, job: Job | BaselineJob, evaluator_at: Callable[[int], Evaluator]
) -> Iterator[tuple[float, Curves | None]]:
    """Yields the share done, with the first evaluation's curves once they are whole.

    Rows that are stored stay as they are, for they may be published.
    """
    for index, settings in enumerate(job.evals):
        name, curves = f"{job.id}-{settings.id}", Curves()
        kept = {table: gaps.readable(store, table, name) for table in ("blocks", "risks")}
        lacking = {table: gaps.unmeasured(job, settings, kept[table]) for table in kept}
        if not (wanted := lacking["blocks"] | lacking["risks"]):
            continue
        step = (settings.step or job.trial.train.steps) if isinstance(job, Job) else 0
        for share in evaluator_at(step)(settings, curves, wanted, registry_for(job, settings)):
            yield (index + share) / len(job.evals), None
        labels = {"trial": job.id, "eval": settings.id, "step": step}
        found = {
            "blocks": rows.block_rows(curves, **labels),
            "risks": rows.risk_rows("risks", curves, **labels),  # last: it marks the pair as done
        }
        if silent := wanted - {*found["risks"][gaps.name_column(job)].to_pylist()}:
            raise ValueError(f"'{min(silent)}' gave no risks, though it `applies`")
        for table, new in found.items():
            if lacking[table]:
                new = new.filter(compute.field(gaps.name_column(job)).isin(lacking[table]))
                joined = pa.concat_tables([kept[table], new], promote_options="default")
                store.write_table(table, name, joined)
        if index == 0 and not (settings.perturbed or settings.step):
            yield 1 / len(job.evals), curves


def write_task(store: Store, job: BaselineJob) -> None:
    store.write_row("tasks", job.id, trial=job.id, config=json.dumps({"task": job.task.config}))


def write_trial(
    store: Store,
    job: Job,
    state: saved.State,
    more_seconds: float,
    placement: Placement,
    device: torch.device,
) -> None:
    """Writes the history of a final checkpoint, and then the row that marks a trial as finished."""
    if not gaps.readable(store, "history", job.id):
        store.write_table("history", job.id, saved.history_of(state))
    if not gaps.readable(store, "trials", job.id):
        store.write_row(
            "trials",
            job.id,
            trial=job.id,
            config=json.dumps(job.trial.config),
            code_version=bundled.code_version(),
            libraries=process.library_versions(),
            device=process.device_name(device),
            device_share=placement.gpus if device.type == "cuda" else placement.threads,
            train_seconds=state["train_seconds"],
            seconds=state["seconds"] + more_seconds,
            finished=datetime.datetime.now(datetime.UTC),
        )
    store.files.delete(f"unfinished/{job.id}.parquet")
