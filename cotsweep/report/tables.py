"""A sweep's results as a frame with a row for each config, and the summary after a run."""

import dataclasses
import math
from collections.abc import Sequence

import pandas as pd

from cotsweep.errors import InputError
from cotsweep.report import formats
from cotsweep.report.configs import Config, configs_of, matching, references
from cotsweep.report.fields import varying, without_seed
from cotsweep.report.scores import UNKNOWN, Curve, Estimate, Sample
from cotsweep.report.selection import Selection, titles
from cotsweep.store import Request, Store

SOLVED = 0.05
SUMMARY_ROWS = 60
Row = dict[str, object]


def _columns(name: str, estimate: Estimate) -> Row:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))


def _risks(sample: Sample | None, at: Sequence[int], suffix: str = "", metric: str = "risk") -> Row:
    last = len(sample.mean) - 1 if sample else 0
    spans = {f"mean_{metric}": (min(1, last), last)}
    spans |= {f"{metric}_at_{n}": (n, n) for n in at} or {f"{metric}_at_N": (last, last)}
    row: Row = {}
    for name, span in spans.items():
        row |= _columns(name + suffix, sample.risk(*span) if sample else UNKNOWN)
    return row


def _metrics(own: Sequence[Curve], at: Sequence[int], minus: Sequence[Curve] = ()) -> Row:
    """The columns of each metric that all the curves have."""
    row: Row = {}
    for name in own[0].metrics if own else ():
        if all(name in curve.metrics for curve in (*own, *minus)):
            first, *other = (Sample.of([c.of_metric(name) for c in s]) for s in (own, minus) if s)
            sample = first.minus(*other) if minus else first
            row |= _risks(sample, at, "_diff" if minus else "", name)
    return row


def _scores(config: Config, at: Sequence[int], solved: float) -> Row:
    sample = Sample.of(list(config.curves.values())) if config.curves else None
    needed, never = sample.examples_needed(solved) if sample else (UNKNOWN, 0)
    return {
        "seeds": len(config.curves),
        "diverged": config.diverged,
        "missing": config.missing,
        "interval_over": sample.over if sample else "",
        "N": len(sample.mean) - 1 if sample else math.nan,
        **_risks(sample, at),
        **_columns("examples_needed", needed),
        "not_reached": never,
        "solved": solved,
        **_metrics(list(config.curves.values()), at),
    }


def _differences(config: Config, found: Sequence[Config], at: Sequence[int]) -> Row:
    """The config minus its one reference, on the seeds that both have; or why that cannot be."""
    other = found[0] if len(found) == 1 and config.fields else None
    seeds = sorted(config.curves.keys() & other.curves.keys()) if other else []
    sample, why_not, metrics = None, "", {}
    if not config.fields:
        why_not = "no results"
    elif other is None:
        why_not = "several references" if found else "no reference"
    elif other is config:
        why_not = "reference"
    elif not seeds:
        why_not = "no shared seed"
    elif len(config.curves[seeds[0]].risk) != len(other.curves[seeds[0]].risk):
        why_not = "another N"
    else:
        own, theirs = ([side.curves[seed] for seed in seeds] for side in (config, other))
        sample, metrics = Sample.of(own).minus(Sample.of(theirs)), _metrics(own, at, theirs)
    return {
        "reference": other.name if other else "",
        "unpaired": why_not,
        "paired_seeds": len(seeds) if sample else 0,
        "diff_interval_over": sample.over if sample else "",
        **_risks(sample, at, "_diff"),
        **metrics,
    }


def _table(
    run: Selection, title: str, against: str | None, at: Sequence[int], solved: float
) -> pd.DataFrame:
    configs, request = configs_of(run), run.request
    scores = [_scores(config, at, solved) for config in configs]
    if against and any(config.fields for config in configs):
        key, _, value = (part.strip() for part in against.partition("="))
        among = references(configs, key, value)
        for config, row in zip(configs, scores, strict=True):
            is_reference = any(config is other for other in among)
            found = [config] if is_reference else matching(config, among, [key, *run.searched])
            row |= _differences(config, found, at)
    fields = pd.DataFrame([config.fields for config in configs])
    named = {"mode", *run.searched, *varying(fields.assign(trial=fields.index, eval=""))}
    labels = {"sweep": title, "scale": request.scale, "set": " ".join(request.overrides)}
    names = pd.DataFrame([labels | {"config": config.name} for config in configs])
    shown = fields[[column for column in fields if column in named]]
    return pd.concat([names, shown, pd.DataFrame(scores)], axis=1)


def frame(
    runs: Sequence[Selection],
    against: str | None = None,
    at: Sequence[int] = (),
    solved: float = SOLVED,
) -> pd.DataFrame:
    """A row for each config and evaluation of each run. Runs are never pooled or cross-paired."""
    if against is not None and not all(part.strip() for part in against.partition("=")):
        raise InputError(f"--against takes KEY=VALUE, such as mode=icl, not '{against}'")
    if not 0 <= solved < math.inf:
        raise InputError(f"--solved must be a risk of 0 or more, not {solved}")
    if any(n != int(n) or n < 0 for n in at):
        raise InputError(f"--at takes whole numbers of examples from 0, not {list(at)}")
    at = [int(n) for n in at]
    names = titles([run.request for run in runs])
    tables = [_table(run, name, against, at, solved) for run, name in zip(runs, names, strict=True)]
    rows = pd.concat(tables, ignore_index=True)
    if at and "N" in rows and max(at) > rows["N"].max():
        raise InputError(f"--at {max(at)} is past the longest prompt, n = {rows['N'].max():.0f}")
    labels = [c for c in rows if c in ("sweep", "scale", "set", "config", "mode") or "." in c]
    return rows[[*labels, *rows.columns.drop(labels)]]


def _first_configs(request: Request, room: int) -> tuple[Request, int, int]:
    """The request cut to about `room` rows, so that the rest is never read; rows kept and cut."""
    rows = {without_seed(trial["name"]): len(trial["evals"]) for trial in request.trials}
    kept, used = set(), 0
    for name, count in rows.items():
        if used < room:
            kept.add(name)
            used += count
    trials = [trial for trial in request.trials if without_seed(trial["name"]) in kept]
    return dataclasses.replace(request, trials=trials), used, sum(rows.values()) - used


def summary(store: Store, requests: Sequence[Request]) -> str:
    """The table to print after a run, of `SUMMARY_ROWS` rows at most. Empty if it has none."""
    runs, room, cut = [], SUMMARY_ROWS, 0
    for request in requests:
        if not request.search:  # a cell that was cut would be shown as having no winner
            request, used, left_out = _first_configs(request, room)
            room, cut = room - used, cut + left_out
        if request.trials:
            runs.append(Selection(store, request))
    if not runs:
        return ""
    rows = frame(runs)
    more = "\n... and more rows; 'cotsweep table' shows them all"
    return formats.text(rows.head(SUMMARY_ROWS)) + (more if cut or len(rows) > SUMMARY_ROWS else "")
