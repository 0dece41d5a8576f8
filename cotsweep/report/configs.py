"""Groups a sweep's trials into configs, the rows of a table, and pairs them for comparison."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from cotsweep.config.section import read_value
from cotsweep.config.settings import EvalConfig, ModelConfig, TrainConfig
from cotsweep.errors import InputError, suggestion
from cotsweep.models.trial import NO_MODEL, read_mode
from cotsweep.report.fields import config_columns, effective, plain_number, with_tied, without_seed
from cotsweep.report.scores import Curve
from cotsweep.report.selection import Selection, last_layer
from cotsweep.sweep.names import value_text


@dataclass
class Config:
    """The seeds of one config under one evaluation."""

    name: str
    fields: dict[str, object] = field(default_factory=dict)  # those that have an effect
    curves: dict[int, Curve] = field(default_factory=dict)  # by seed
    diverged: int = 0
    missing: int = 0


def _stored(run: Selection) -> Iterator[tuple[int, dict[str, object], Curve]]:
    """Each composed curve with its seed, and the fields that have an effect."""
    rows = run.risks[run.risks["probe"] == "composed"]
    trained = rows["trial"].isin([trial["id"] for trial in run.request.models])
    asked = rows["trial"].isin([trial["id"] for trial in run.request.trials])
    rows = rows[asked & (~trained | (rows["predictor"] == "model"))].sort_values("n", kind="stable")
    keys = ["trial", "eval", "predictor"]
    rows = last_layer(rows)
    risks = {key: risk.to_numpy() for key, risk in rows.groupby(keys)["risk"]}
    metrics: dict[tuple[str, ...], dict[str, np.ndarray]] = defaultdict(dict)
    for name in run.metrics:
        own = run.metric(name).merge(rows[[*keys, "probe", "layer", "n"]]).sort_values("n")
        for group, values in own.groupby(keys)["value"]:
            metrics[group][name] = values.to_numpy()
    heads = rows.drop_duplicates(keys)
    active = effective(heads)[config_columns(heads)].to_dict("records")
    for row, values in zip(heads.to_dict("records"), active, strict=True):
        trial, evaluation, predictor = key = tuple(row[name] for name in keys)
        fields = {name: plain_number(value) for name, value in values.items() if not pd.isna(value)}
        file = f"{trial}-{evaluation}"
        curve = Curve(run.store, file, predictor, row["layer"], risks[key], metrics[key])
        seed = 0 if pd.isna(row.get("seed")) else int(row["seed"])
        yield seed, {"mode": predictor} | fields, curve


def _eval_words(run: Selection) -> dict[str, list[str]]:
    """What tells each evaluation from a trial's others, or from true prompts."""
    rows = effective(run.risks.drop_duplicates("eval")).set_index("eval")
    words: dict[str, list[str]] = {evaluation: [] for evaluation in rows.index}
    groups = {tuple(trial["evals"]) for trial in run.request.trials}
    usual = EvalConfig()
    for key in (name for name in config_columns(rows) if name.startswith("eval.")):
        name, values = key.removeprefix("eval."), rows[key].dropna()
        differs = any(values[values.index.isin(group)].nunique() > 1 for group in groups)
        for evaluation, value in values.items():
            changes_prompts = name not in (*usual.identity, "probes", "stratified")
            if value != usual.config.get(name) if changes_prompts else differs:
                words[evaluation].append(f"{key}={value_text(plain_number(value))}")
    return words


def _name(name: str, fields: Mapping[str, object], searched: Sequence[str]) -> str:
    """A trial's or a cell's name, less the fields without effect and plus those searched."""
    active = {key.partition(".")[2] for key in fields if not key.startswith("eval.")}
    unsaid = {*ModelConfig.fields(), *TrainConfig.fields()} - active
    words = [word for word in name.split() if "=" not in word or word.split("=")[0] not in unsaid]
    if words[:1] == [NO_MODEL]:
        words[0] = str(fields["mode"])
    for key in (key for key in searched if key in fields):
        text = f"{fields[key]:.4g}" if isinstance(fields[key], float) else value_text(fields[key])
        words.append(text if key == "mode" else f"{key.partition('.')[2]}={text}")
    return " ".join(words)


def configs_of(run: Selection) -> list[Config]:
    """In the sweep's order. Stored trials are grouped by their fields, and missing ones by name."""
    stored = defaultdict(list)
    for seed, fields, curve in _stored(run) if run.stored else ():
        stored[curve.file].append((seed, fields, curve))
    eval_words = _eval_words(run) if run.stored else {}
    by_name: dict[tuple[str, str], dict[str, Config]] = {}
    missing = []
    for entry, evaluation in ((t, e) for t in run.request.trials for e in t["evals"]):
        name = without_seed(entry.get("cell", entry["name"]))
        found = by_name.setdefault((name, evaluation), {})
        unknown = [f"eval {evaluation[:8]}"] if len(entry["evals"]) > 1 else []
        asked = eval_words.get(evaluation, unknown)
        if not (curves := stored[f"{entry['id']}-{evaluation}"]):
            missing.append((found, " ".join([name, *asked]), entry["id"]))
        for seed, fields, curve in curves:
            label = " ".join([_name(name, fields, run.searched), *asked])
            config = found.setdefault(repr(fields), Config(label, fields))
            if entry["id"] in run.diverged:
                config.diverged += 1
            else:
                config.curves[seed] = curve
    for found, label, trial in missing:  # with two configs of one name, neither can claim it
        key = next(iter(found)) if len(found) == 1 else ""
        config = found.setdefault(key, Config(label))
        if trial in run.diverged:
            config.diverged += 1
        else:
            config.missing += 1
    won = {entry.get("cell") for entry in run.request.trials}
    cells = dict.fromkeys(s["cell"] for s in run.search.get("samples", ()) if s["cell"] not in won)
    configs = [config for found in by_name.values() for config in found.values()]
    return configs + [Config(f"{cell} (no winner)".strip()) for cell in cells]


def _spells(text: str, key: str, value: object) -> bool:
    """Whether `text` is one of the ways that a sweep file may write this value."""
    with contextlib.suppress(ValueError):
        if key == "mode":
            return text == value or read_mode(text) == value
        if key == "model.size" and "/" in text:
            return ModelConfig.size_name(*map(int, text.split("/"))) == value
        if isinstance(value, tuple):
            return read_value(tuple[float, ...], text.strip("[]").split(",")) == value
        if isinstance(value, bool):
            return bool(read_value(bool, text) == value)
        return float(text) == value if isinstance(value, int | float) else text == value
    return False


def references(configs: Sequence[Config], key: str, text: str) -> list[Config]:
    """The configs whose field `key` has the value that `text` spells."""
    keys = dict.fromkeys(name for config in configs for name in config.fields)
    if key not in keys:
        full = [name for name in keys if name.endswith(f".{key}")]
        hint = suggestion(full[0] if full else key, keys)
        raise InputError(f"--against: no finished trial has a field '{key}' in effect: {hint}")
    having = [config for config in configs if key in config.fields]
    if found := [config for config in having if _spells(text, key, config.fields[key])]:
        return found
    values = ", ".join(dict.fromkeys(value_text(config.fields[key]) for config in having))
    raise InputError(f"--against: no finished trial has {key} = {text}; choose from {values}")


def matching(config: Config, among: Sequence[Config], ignored: Collection[str]) -> list[Config]:
    """Those that agree with `config` in every other field that has an effect in both."""
    compared = config.fields.keys() - with_tied(ignored)
    return [
        other
        for other in among
        if all(config.fields[key] == other.fields[key] for key in compared & other.fields.keys())
    ]
