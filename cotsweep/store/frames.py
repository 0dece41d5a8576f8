"""Parquet to tidy frames, with each row's config as columns named like the sweep's fields."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from cotsweep.config.registry import built_in
from cotsweep.config.section import Section
from cotsweep.config.settings import TESTED_TASK, EvalConfig, ModelConfig, TrainConfig
from cotsweep.errors import ConfigError, InputError, suggestion
from cotsweep.store import Contents, Request, Store, layout, origins
from cotsweep.store.metrics import Metrics, with_metric
from cotsweep.store.overrides import Given, as_list
from cotsweep.store.schemas import SCHEMAS
from cotsweep.sweep.names import SHAPE, flat_config
from cotsweep.tasks.base import Task

Pair = tuple[str, str]  # a trial or a task's baselines, and an evaluation


def _added(section: type[Section]) -> dict[str, object]:
    return {
        f"{section.prefix}.{name}": field.default
        for name, (_, field) in section.fields().items()
        if field.metadata.get("added")
    }


# What was stored before such a field existed ran as its default says.
ADDED_FIELDS = _added(ModelConfig) | _added(TrainConfig) | _added(EvalConfig)


def _added_to_task(kind: object) -> dict[str, object]:
    """Each task has fields of its own. A user's has those of the base class."""
    return _added(built_in()["task"].get(str(kind), Task))


def _expanded(store: Store, table: str, names: Iterable[str] | None = None) -> pd.DataFrame:
    """A table with its JSON `config` spread into columns."""
    return _spread(store.read_table(table, names).to_pandas(), table)


def _spread(frame: pd.DataFrame, table: str) -> pd.DataFrame:
    configs = []
    for text in frame["config"]:
        config = json.loads(text)
        sections = {"eval": config} if table == "evals" else config
        flat = flat_config(sections)
        for key, default in (ADDED_FIELDS | _added_to_task(flat.get("task.kind"))).items():
            if key.partition(".")[0] in sections:
                flat.setdefault(key, default)
        for name, _, value in (change.partition("=") for change in flat.get("eval.task", ())):
            flat[TESTED_TASK + name] = json.loads(value)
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
    if absent := sorted(present - {*trials["trial"], *tasks["trial"]}):
        raise layout.BadFile(f"{store.files.describe(f'trials/{absent[0]}.parquet')} is missing")
    facts = [name for name in SCHEMAS["trials"].names if name not in ("trial", "config")]
    owners = pd.concat([trials.drop(columns=facts), tasks], ignore_index=True)
    evals = _expanded(store, "evals", sorted(rows["eval"].unique()))
    for frame in (owners, evals):
        for name in frame.select_dtypes("Int64"):  # plain numbers compare more simply than pd.NA
            frame[name] = frame[name].astype("float64" if frame[name].hasnans else "int64")
    return rows.merge(owners, on="trial").merge(evals, on="eval")


def stored_rows(store: Store, table: str, names: Iterable[str]) -> pd.DataFrame:
    """The rows of these files, with their configs, and with each metric's own columns."""
    return _with_configs(store, store.read_table(table, names).to_pandas())


def final_risks(
    store: Store, pairs: Iterable[Pair], table: str = "risks", metric: Metrics = None
) -> pd.DataFrame:
    return with_metric(stored_rows(store, table, map("-".join, pairs)), metric)


def history_of(store: Store, trials: Iterable[str], metric: Metrics = None) -> pd.DataFrame:
    return with_metric(stored_rows(store, "history", trials), metric)


def find_requests(
    store: Store, sweep: str | None, scale: str | None, overrides: Given | None = None
) -> list[Request]:
    """The records of a sweep, a scale and a list of `--set` options; None stands for any."""
    found = store.require().requests()
    if sweep is not None:
        names = dict.fromkeys(name for r in found for name in (r.sweep, r.figure) if name)
        if not (found := origins.named(found, str(sweep), store.files)):
            hint = f": {suggestion(str(sweep), names)}" if names else ""
            raise InputError(f"'{store.files.label}' holds no sweep '{sweep}'{hint}")
    scales = list(dict.fromkeys(request.scale for request in found))
    if scale is not None and scale not in scales:
        raise InputError(
            f"nothing in '{store.files.label}' ran at scale '{scale}': {suggestion(scale, scales)}"
        )
    found = [request for request in found if scale in (None, request.scale)]
    if overrides is None:
        return found
    options = as_list(overrides)
    if not (matching := [request for request in found if request.has_set(options)]):
        runs = "; ".join(request.label for request in found) or "none"
        raise InputError(f"no run in '{store.files.label}' has set={options}. The runs: {runs}")
    return matching


def _warn_of_gaps(store: Store, contents: Contents, pairs: Iterable[Pair]) -> None:
    if absent := [pair for pair in pairs if not contents.has(*pair)]:
        owner, evaluation = absent[0]
        is_there = f"{owner}-{evaluation}" in contents.risks
        path = f"trials/{owner}" if is_there else f"risks/{owner}-{evaluation}"
        layout.warn(
            f"left out, as unfinished or missing: {len(absent):,} of the evaluations. The first "
            f"lacks {store.files.describe(f'{path}.parquet')}"
        )


def _stored_pairs(
    store: Store, sweep: str | None, scale: str | None, overrides: Given | None
) -> list[Pair]:
    contents = store.require().contents()
    if sweep or scale or overrides is not None:
        runs = find_requests(store, sweep, scale, overrides)
        pairs = list(dict.fromkeys(pair for run in runs for pair in run.wanted()))
        if sweep and not all(run.asks_same(runs[0]) for run in runs):
            layout.warn(
                f"sweep='{sweep}' mixes {len(runs)} runs: {'; '.join(run.label for run in runs)}. "
                "Pick one with set= or scale=, or give its file or its .json name as sweep="
            )
    else:
        names = sorted({*contents.risks, *store.names("blocks")})
        pairs = [(name[:16], name[17:]) for name in names]
    _warn_of_gaps(store, contents, pairs)
    return [pair for pair in pairs if contents.has(*pair)]


def _is_plain(evaluation: str, settings: dict[str, Any]) -> bool:
    """A later version's field changes the id once it is used, and may well be a perturbation."""
    fields = {key: v for key, v in settings.items() if key in EvalConfig.fields()}
    try:
        known = EvalConfig(**fields)
    except ConfigError:
        return False
    return known.id == evaluation and not known.perturbed


def load(
    results: str | Path = "results",
    *,
    sweep: str | None = None,
    scale: str | None = None,
    set: Given | None = None,
    blocks: bool = False,
    perturbed: bool = False,
    checkpoints: bool = False,
    metric: Metrics = None,
) -> pd.DataFrame:
    """The final risks of finished trials and of their tasks' baselines.

    `sweep`, `scale` and `set` keep what those runs asked for; `set` is a list or a mapping of
    `--set` options, and an empty one picks the plain run. `blocks` gives the risk of each block of
    prompts instead, for intervals. `perturbed` adds the evaluations with corrupted steps, shifted
    inputs or other functions, which the `eval.` columns tell apart. `checkpoints` adds those with
    an `eval.step`. `metric` names one or several, whose rows have `value` in place of `risk`.
    """
    store = Store(results)
    pairs = _stored_pairs(store, sweep, scale, set)

    def is_wanted(evaluation: str, config: str) -> bool:
        settings = json.loads(config)
        if settings.get("split", "test") != "test":
            return False  # a search's picking flatters these, so only `load_samples` has them
        is_final = not settings.get("step")
        return (perturbed or _is_plain(evaluation, settings)) and (checkpoints or is_final)

    evals = store.read_table("evals", sorted({pair[1] for pair in pairs})).to_pylist()
    wanted = {row["eval"] for row in evals if is_wanted(row["eval"], row["config"])}
    pairs = [pair for pair in pairs if pair[1] in wanted]
    return final_risks(store, pairs, "blocks" if blocks else "risks", metric)


def _stored_trials(
    store: Store, sweep: str | None, scale: str | None, overrides: Given | None
) -> list[str]:
    asked = {owner for owner, _ in _stored_pairs(store, sweep, scale, overrides)}
    return [trial for trial in store.names("trials") if trial in asked]


def load_history(
    results: str | Path = "results",
    *,
    sweep: str | None = None,
    scale: str | None = None,
    set: Given | None = None,
    unfinished: bool = False,
    metric: Metrics = None,
) -> pd.DataFrame:
    """The risks and the loss that were recorded during training.

    `unfinished` adds the trials that are running, interrupted or pruned, and a search's samples.
    `metric` is as in `load`.
    """
    store = Store(results).require()
    if not unfinished:
        return history_of(store, _stored_trials(store, sweep, scale, set), metric)
    begun, finished = store.names("unfinished"), store.names("trials")
    if sweep or scale or set is not None:
        asked = {owner for run in find_requests(store, sweep, scale, set) for owner in run.owners}
        begun, finished = ([t for t in trials if t in asked] for trials in (begun, finished))
    parts = [stored_rows(store, "history", finished)]
    for trial in (trial for trial in begun if trial not in finished):
        try:
            rows = store.read_file("unfinished", trial).to_pandas()
        except layout.BadFile:
            if not store.has("trials", trial):
                raise
            parts.append(stored_rows(store, "history", [trial]))  # it has just finished
            continue
        config = _spread(rows[["trial"]].head(1).assign(config=rows["trial_config"][0]), "trials")
        evals = _expanded(store, "evals", sorted(rows["eval"].unique()))
        rows = rows.drop(columns=["trial_config", "seconds"])
        parts.append(rows.merge(config).merge(evals, on="eval"))
    filled = [part for part in parts if len(part)] or parts
    return with_metric(pd.concat(filled, ignore_index=True), metric)


def samples_of(requests: Iterable[Request]) -> pd.DataFrame:
    facts = ("cell", "index", "trial", "state", "score", "steps", "seconds", "winner")
    return pd.DataFrame(
        {"sweep": request.sweep, **{name: sample[name] for name in facts}, **sample["values"]}
        for request in requests
        for sample in (request.search or {}).get("samples", ())
    )


def load_samples(
    results: str | Path = "results",
    *,
    sweep: str | None = None,
    scale: str | None = None,
    set: Given | None = None,
) -> pd.DataFrame:
    """A row for each sample of a search: its values, its state and its validation score."""
    return samples_of(find_requests(Store(results), sweep, scale, set))


def load_trials(
    results: str | Path = "results",
    *,
    sweep: str | None = None,
    scale: str | None = None,
    set: Given | None = None,
) -> pd.DataFrame:
    """A row for each finished trial: its config, versions, device and time."""
    store = Store(results)
    return _expanded(store, "trials", _stored_trials(store, sweep, scale, set))
