"""Sweep files written by cotsweep: from a mapping, and for a given list of jobs."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from cotsweep.config.section import digest
from cotsweep.config.settings import DERIVED_KEYS, TESTED_TASK
from cotsweep.errors import InputError
from cotsweep.models.trial import NOT_FIELDS
from cotsweep.sweep.jobs import Job
from cotsweep.sweep.names import flat_config
from cotsweep.sweep.resolve import defaults_of
from cotsweep.system import machine


def _plain(value: Any) -> Any:
    """Python's and numpy's values as YAML's."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if not isinstance(value, str | int | float | Path | None):
        raise InputError(f"a sweep holds text, numbers, lists and mappings, not {value!r}")
    return str(value) if isinstance(value, Path) else value


def _dump(content: Mapping[str, Any]) -> str:
    return yaml.safe_dump(dict(content), sort_keys=False, default_flow_style=None, width=100)


def file_for_mapping(sweep: Mapping[str, Any]) -> Path:
    """Saves the mapping in the cache, so that records and messages can name a real file.

    Its `name` names the sweep, and its paths count from the working directory.
    """
    content = _plain(sweep)
    name = str(content.pop("name", None) or f"sweep-{digest(_dump(content))[:6]}")
    if Path(name).name != name:
        raise InputError(f"a sweep's name must be fit for a file, not '{name}'")
    folder = machine.cache_folder().resolve() / "sweeps" / digest(str(Path.cwd()))
    for key in content.keys() & {"include", "code", "sweeps", "claims"}:
        listed = content[key] if isinstance(content[key], list) else [content[key]]
        files = [Path(str(item)).expanduser() for item in listed]
        content[key] = [
            os.path.relpath(f.resolve(), folder) if f.is_file() else str(f) for f in files
        ]
    if str(content.get("figure")).endswith(".py"):
        content["figure"] = os.path.relpath(Path(content["figure"]).expanduser().resolve(), folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.yaml").write_text(_dump(content), encoding="utf-8")
    return folder / f"{name}.yaml"


def text_for_jobs(
    jobs: Sequence[Job], code: Sequence[str], figure: str | None, claims: Sequence[str] = ()
) -> str:
    """A sweep without includes or scales, so that it means these jobs on any machine."""
    rows = []
    for job in jobs:
        trial = job.trial
        defaults = defaults_of(*map(type, (trial.task, trial.backbone)))
        unsaid = {f"{p}.{name}" for p in ("task", "backbone") for name in NOT_FIELDS[1:]}
        unsaid |= {*DERIVED_KEYS, *trial.inactive_keys}
        if trial.task.config.get("widths") and "k" in trial.task.fields():
            unsaid |= {"task.k", "task.depth"}
        # Left out, it would be worked out afresh.
        said = ("mode", "seed", *(["train.own_embeddings"] if trial.backbone.source else []))
        for settings in job.evals:
            sections = {"eval": settings.config, "history": job.history.config}
            flat = flat_config(trial.config | sections)
            flat |= {TESTED_TASK + name: v for name, v in settings.task_changes.items()}
            rows.append(
                {
                    k: v
                    for k, v in flat.items()
                    if k in said or not (k in unsaid or v == defaults.get(k))
                }
            )
    kinds_vary = any(len({row[k] for row in rows}) > 1 for k in ("task.kind", "backbone.kind"))
    shared = {
        k: v for k, v in rows[0].items() if all(row.get(k) == v for row in rows) and k != "seed"
    }
    shared = {} if kinds_vary else shared
    grid = [{key: value for key, value in row.items() if key not in shared} for row in rows]
    optional = {"code": list(code), "figure": figure, "claims": list(claims)}
    head = {key: value for key, value in optional.items() if value}
    fixed = yaml.safe_dump(_plain({"set": shared}), sort_keys=False) if shared else ""
    return (yaml.safe_dump(head) if head else "") + fixed + _dump(_plain({"grid": grid}))
