"""Parquet to tidy frames, with each row's config as columns named like the sweep's fields."""

import json
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from cotsweep.config.settings import EvalConfig, ModelConfig, TrainConfig
from cotsweep.errors import InputError, suggestion
from cotsweep.store import Request, Store
from cotsweep.store.schemas import SCHEMAS
from cotsweep.sweep.names import SHAPE, flat_config

Pair = tuple[str, str]  # a trial or a task's baselines, and an evaluation
# What was stored before such a field existed ran as its default says.
ADDED_FIELDS = {
    f"{section.prefix}.{name}": field.default
    for section in (ModelConfig, TrainConfig, EvalConfig)
    for name, (_, field) in section.fields().items()
    if field.metadata.get("added")
}


def _expanded(store: Store, table: str, names: Iterable[str] | None = None) -> pd.DataFrame:
    """A table with its JSON `config` spread into columns."""
    frame: pd.DataFrame = store.read_table(table, names).to_pandas()
    configs = []
    for text in frame["config"]:
        config = json.loads(text)
        sections = {"eval": config} if table == "evals" else config
        flat = flat_config(sections)
        for key, default in ADDED_FIELDS.items():
            if key.partition(".")[0] in sections:
                flat.setdefault(key, default)
        if "model" in sections:
            flat["model.size"] = ModelConfig.size_name(*(flat[key] for key in SHAPE))
        configs.append({k: tuple(v) if isinstance(v, list) else v for k, v in flat.items()})
    return frame.drop(columns="config").join(_columns(configs))


def _columns(configs: list[dict[str, object]]) -> pd.DataFrame:
    """Whole numbers stay whole beside the gaps that other tasks and baselines leave."""
    frame = pd.DataFrame(configs)
    whole = {key for config in configs for key, value in config.items() if type(value) is int}
    return frame.assign(**{key: pd.array([c.get(key) for c in configs], "Int64") for key in whole})


def _with_configs(store: Store, rows: pd.DataFrame) -> pd.DataFrame:
    present = set(rows["trial"].unique())
    trials, tasks = (
        _expanded(store, t, sorted(present & {*store.names(t)})) for t in ("trials", "tasks")
    )
    facts = [name for name in SCHEMAS["trials"].names if name not in ("trial", "config")]
    owners = pd.concat([trials.drop(columns=facts), tasks], ignore_index=True)
    evals = _expanded(store, "evals", sorted(rows["eval"].unique()))
    for frame in (owners, evals):
        for name in frame.select_dtypes("Int64"):  # plain numbers compare more simply than pd.NA
            frame[name] = frame[name].astype("float64" if frame[name].hasnans else "int64")
    return rows.merge(owners, on="trial").merge(evals, on="eval")


def final_risks(store: Store, pairs: Iterable[Pair], table: str = "risks") -> pd.DataFrame:
    rows = store.read_table(table, [f"{owner}-{evaluation}" for owner, evaluation in pairs])
    return _with_configs(store, rows.to_pandas())


def history_of(store: Store, trials: Iterable[str]) -> pd.DataFrame:
    return _with_configs(store, store.read_table("history", trials).to_pandas())


def find_requests(store: Store, sweep: str | None, scale: str | None) -> list[Request]:
    requests = store.require().requests()
    names = list(dict.fromkeys(name for r in requests for name in (r.sweep, r.figure) if name))
    if sweep is not None and sweep not in names:
        raise InputError(
            f"'{store.files.label}' holds no sweep '{sweep}': {suggestion(sweep, names)}"
        )
    by_name = [r for r in requests if sweep in (None, r.sweep)] or [
        r for r in requests if r.figure == sweep
    ]
    scales = list(dict.fromkeys(request.scale for request in by_name))
    if scale is not None and scale not in scales:
        raise InputError(
            f"nothing in '{store.files.label}' ran at scale '{scale}': {suggestion(scale, scales)}"
        )
    return [request for request in by_name if scale in (None, request.scale)]


def _stored_pairs(store: Store, sweep: str | None, scale: str | None) -> list[Pair]:
    contents = store.require().contents()
    pairs: Iterable[Pair] = ((name[:16], name[17:]) for name in sorted(contents.risks))
    if sweep or scale:
        pairs = dict.fromkeys(p for r in find_requests(store, sweep, scale) for p in r.wanted())
    return [pair for pair in pairs if contents.has(*pair)]


def _is_plain(evaluation: str, config: str) -> bool:
    """A later version's field changes the id once it is used, and may well be a perturbation."""
    known = EvalConfig(
        **{key: v for key, v in json.loads(config).items() if key in EvalConfig.fields()}
    )
    return known.id == evaluation and not known.perturbed


def load(
    results: str | Path = "results",
    *,
    sweep: str | None = None,
    scale: str | None = None,
    blocks: bool = False,
    perturbed: bool = False,
) -> pd.DataFrame:
    """The final risks of finished trials and of their tasks' baselines.

    `sweep` and `scale` keep what those runs asked for. `blocks` gives the risk of each block of
    prompts instead, for intervals. `perturbed` adds the evaluations with corrupted steps or
    shifted inputs, which the `eval.` columns tell apart.
    """
    store = Store(results)
    pairs = _stored_pairs(store, sweep, scale)
    if not perturbed:
        evals = store.read_table("evals").to_pylist()
        plain = {row["eval"] for row in evals if _is_plain(row["eval"], row["config"])}
        pairs = [pair for pair in pairs if pair[1] in plain]
    return final_risks(store, pairs, "blocks" if blocks else "risks")


def _stored_trials(store: Store, sweep: str | None, scale: str | None) -> list[str]:
    asked = {owner for owner, _ in _stored_pairs(store, sweep, scale)}
    return [trial for trial in store.names("trials") if trial in asked]


def load_history(
    results: str | Path = "results", *, sweep: str | None = None, scale: str | None = None
) -> pd.DataFrame:
    """The risks and the loss that were recorded during training."""
    store = Store(results)
    return history_of(store, _stored_trials(store, sweep, scale))


def load_trials(
    results: str | Path = "results", *, sweep: str | None = None, scale: str | None = None
) -> pd.DataFrame:
    """A row for each finished trial: its config, versions, device and time."""
    store = Store(results)
    return _expanded(store, "trials", _stored_trials(store, sweep, scale))
