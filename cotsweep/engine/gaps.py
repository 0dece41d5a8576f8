"""What a job still lacks: missing or damaged files, and probes or baselines added since."""

from __future__ import annotations

import json
from collections.abc import Iterable

from cotsweep.config.settings import EvalConfig
from cotsweep.evaluation.base import baselines_for, probes_for
from cotsweep.store import Store, health
from cotsweep.store.layout import Damaged, parse_table
from cotsweep.store.schemas import SCHEMAS
from cotsweep.sweep.jobs import BaselineJob, Job, registry_for
from cotsweep.system.lazy import pa


def readable(store: Store, table: str, name: str) -> pa.Table:
    """A file's rows; none if it is missing or damaged. A storage outage still raises."""
    path = f"{table}/{name}.parquet"
    try:
        return parse_table(path, store.files.read(path))
    except (FileNotFoundError, Damaged):
        return SCHEMAS[table].empty_table()


def name_column(job: Job | BaselineJob) -> str:
    return "probe" if isinstance(job, Job) else "predictor"


def unmeasured(job: Job | BaselineJob, settings: EvalConfig, rows: pa.Table) -> set[str]:
    """The probes or baselines that apply to an evaluation and are not among its rows."""
    registry, stored = registry_for(job, settings), rows[name_column(job)].unique().to_pylist()
    if isinstance(job, Job):
        return probes_for(job.trial, settings, registry).keys() - stored
    return baselines_for(job.task, settings, registry).keys() - stored


def incomplete_evals(store: Store, job: Job | BaselineJob) -> tuple[EvalConfig, ...]:
    def is_incomplete(settings: EvalConfig) -> bool:
        tables = (readable(store, t, f"{job.id}-{settings.id}") for t in ("risks", "blocks"))
        return any(unmeasured(job, settings, rows) for rows in tables)

    return tuple(filter(is_incomplete, job.evals))


def has_own_rows(store: Store, job: Job | BaselineJob) -> bool:
    tables = ("trials", "history") if isinstance(job, Job) else ("tasks",)
    return all(readable(store, table, job.id) for table in tables)


def write_settings(store: Store, jobs: Iterable[Job | BaselineJob]) -> None:
    """Stores the jobs' evaluation settings, and copies of their code, unless those are sound."""
    evals, sources = set(), set()
    for job in jobs:
        parts = (job.trial.task, job.trial.backbone) if isinstance(job, Job) else (job.task,)
        evals |= {*job.evals, job.history.evaluation} if isinstance(job, Job) else {*job.evals}
        sources |= {*job.code, *(part.source for part in parts if part.source)}
    for settings in evals:
        if not readable(store, "evals", settings.id):
            config = json.dumps(settings.config)
            store.write_row("evals", settings.id, eval=settings.id, config=config)
    for source in sources:
        path = f"code/{source.hash}.py"
        if not store.files.exists(path) or health.examine(path, store.files.read(path))[0]:
            store.files.write(path, source.text.encode())
