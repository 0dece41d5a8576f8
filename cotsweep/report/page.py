"""The report: one HTML page with the figures, tables and verdicts, and where they came from."""

import base64
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import jinja2
import pandas as pd

from cotsweep.config.settings import TrainConfig
from cotsweep.errors import InputError
from cotsweep.report import claims, formats, tables
from cotsweep.report.claims.own import judge_own
from cotsweep.report.claims.verdicts import FAILS, Check, Measure
from cotsweep.report.plots.captions import listed_values, spread_note, start_extras
from cotsweep.report.plots.render import render_all
from cotsweep.report.selection import Selection, titles
from cotsweep.store import Request, Store
from cotsweep.sweep import lengths
from cotsweep.system import bundled

# The page is shared, so it does not take the note with this machine's paths.
STALE = "Its files were edited after it ran: these are the earlier version's results."
EFFECTS = {
    "smaller": "the effect is in the paper's direction, but smaller",
    "absent": "there is no effect in either direction",
    "reversed": "the effect is in the other direction",
}
SCALES = {
    "laptop": "The problems and the models are smaller than the paper's.",
    "fast": "The tasks and the models are the paper's, but the training is not.",
}


@dataclass(frozen=True)
class Report:
    name: str  # of its page, and of its file in `claims/`
    stamp: str
    findings: list[claims.Finding]  # the sweeps' own, and the paper's on the figures they draw
    conditions: Sequence[str] = ()
    of_paper: bool = True  # whether any of the findings is about the paper

    @property
    def tally(self) -> str:
        counts = Counter(finding.verdict for finding in self.findings).most_common()
        return ", ".join(f"{count} {verdict}" for verdict, count in counts)


def _value(measure: Measure | None) -> str:
    if measure is None:
        return ""
    return "not reached" if math.isnan(measure.value) else f"{measure.value:.3g}"


def describe(check: Check | None) -> list[str]:
    """A check's cells: what it measures, the value, its interval, and the threshold."""
    if check is None:
        return [""] * 4
    interval = f"{check.measure.low:.3g} to {check.measure.high:.3g}"
    return [check.what, _value(check.measure), interval, f"{check.comparison} {check.threshold:g}"]


def beside(check: Check | None) -> list[str]:
    """The cells that put a check's value in context: Bayes, and half the training."""
    return [_value(check.bayes), _value(check.halved)] if check else ["", ""]


def remark(finding: claims.Finding) -> str:
    """Why a claim has its verdict, where the numbers alone do not say."""
    fails = finding.verdict == FAILS and finding.deciding
    return finding.reason or EFFECTS.get(fails.effect if fails else "", "")


def _seeds(runs: Sequence[Selection]) -> str:
    """The runs' seeds, by sweep where they differ."""
    sweeps: dict[tuple[int, ...], list[str]] = {}
    for run in runs:
        seeds = tuple(sorted(int(seed) for seed in run.models["seed"].unique()))
        sweeps.setdefault(seeds, []).append(run.request.sweep)
    groups = [
        ", ".join(map(str, seeds)) + (f" ({', '.join(names)})" if len(sweeps) > 1 else "")
        for seeds, names in sorted(sweeps.items())
    ]
    warning = " One seed says nothing about another." if min(map(len, sweeps)) == 1 else ""
    return f"Seeds: {'; '.join(groups)}.{warning}"


def conditions(runs: Sequence[Selection], of_paper: bool = True) -> list[str]:
    """The seeds, the training and the start of the models, which every verdict depends on."""
    trained = [run for run in runs if run.has_curves and run.request.models]
    if not trained:
        return []
    models = pd.concat(run.models.drop_duplicates("trial") for run in trained)
    fields = ("steps", "batch", "optimizer", "precision")
    training = [listed_values(models, f"train.{name}") for name in fields]
    start = "GPT-2's own, as in the paper." if of_paper else "the backbone's own."
    if (models["model.init"] == "tuned").any():
        extras = start_extras(models["model.tied"].any(), models["model.copying"].any())
        whose = "the paper's" if of_paper else "other"
        start = f"tuned, which builds in part of what {whose} models learn.{extras}"
    paper = f" The paper takes {TrainConfig.steps:,} steps of {TrainConfig.batch}, with Adam."
    return [
        _seeds(trained),
        "Training: {} steps of {} prompts, with {} in {}.".format(*training)
        + spread_note(models)
        + (paper if of_paper else ""),
        f"Start: {start}",
    ]


def latest_group(requests: Sequence[Request]) -> list[Request]:
    """The records that share the latest one's scale and overrides. Runs with none come first."""
    requests = [request for request in requests if not request.overrides] or requests

    def rank(request: Request) -> tuple[object, ...]:
        """A smoke run, a sweep without a figure or a shortened one must hide no other."""
        is_whole = not lengths.shortens(request.overrides)
        return request.scale != "smoke", bool(request.figure), is_whole, request.time

    last = max(requests, key=rank)
    return [r for r in requests if r.scale == last.scale and r.has_set(last.overrides)]


def _judged(runs: Sequence[Selection]) -> dict[str, Selection]:
    """The complete run behind each figure's claims: the bundled sweep, or else the latest."""
    complete = [run for run in runs if run.request.figure and not run.is_partial]
    complete.sort(key=lambda run: run.request.time)
    complete.sort(key=lambda run: run.request.sweep == run.request.figure)
    complete.sort(key=lambda run: run.request.source == run.request.figure)
    return {str(run.request.figure): run for run in complete}


def _section(run: Selection, title: str, stale: bool) -> dict[str, object]:
    has_results = run.has_curves or run.diverged
    try:
        pictures, note = render_all(run) if has_results or run.search else ([], "")
    except InputError as error:
        pictures, note = [], f"Its figure's script fails: {error}"
    rows = tables.frame([run]) if has_results else None
    return {
        "name": title,
        "anchor": run.request.slug,
        "pngs": [base64.b64encode(run.store.files.read(name)).decode() for name in pictures],
        "warnings": [warning for warning in (note, STALE if stale else "") if warning],
        "cells": [] if rows is None else formats.cells(rows),
        "notes": [] if rows is None else formats.notes(rows),
        "command": run.request.command(),
    }


def _trials(
    store: Store, requests: Sequence[Request], names: Mapping[str, str]
) -> list[dict[str, object]]:
    named: dict[str, dict[str, object]] = {}
    sweeps: dict[str, list[str]] = {}
    for request in requests:
        for trial in request.models:
            named.setdefault(trial["id"], {"name": f"{names[request.slug]}: {trial['name']}"})
            sweeps.setdefault(trial["id"], []).append(names[request.slug])
    stored = [name for name in store.names("trials") if name in named]
    for row in store.read_table("trials", stored).to_pylist():
        named[row["trial"]] |= row
    return [row | {"id": trial, "sweeps": sweeps[trial]} for trial, row in named.items()]


def write(
    store: Store,
    requests: Sequence[Request],
    stale: Collection[str],
    duration: Callable[[float], str],
) -> Report:
    """Draws, judges, and stores the page and the verdicts. `stale` names outdated slugs."""
    requests = sorted(requests, key=lambda request: bundled.natural_order(request.sweep))
    runs = [Selection(store, request) for request in requests]
    names = dict(zip((request.slug for request in requests), titles(requests), strict=True))
    judged = _judged(runs)
    findings = claims.judge(judged)
    drawn = {request.figure for request in requests}
    whole = Request("report", "", requests[0].scale, requests[0].overrides, None, 0.0, [])
    shown = [finding for finding in findings if drawn & {*finding.claim.figures}]
    own = judge_own(runs, first_number=len(findings) + 1)
    judged |= {
        r.request.slug: r for r in runs if any(r.request.slug in f.claim.figures for f in own)
    }
    said = [SCALES[whole.scale]] if shown and whole.scale in SCALES else []
    said += conditions([*judged.values()], bool(shown))
    report = Report(whole.slug, whole.stamp, shown + own, said, bool(shown))
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = (bundled.PACKAGE / "report/page.html.jinja").read_text("utf-8")
    page = environment.from_string(template).render(
        report=report,
        describe=describe,
        beside=beside,
        remark=remark,
        duration=duration,
        sections=[_section(r, names[r.request.slug], r.request.slug in stale) for r in runs],
        links={f: (run.request.slug, names[run.request.slug]) for f, run in judged.items()},
        trials=_trials(store, requests, names),
    )
    # The stored table keeps a row for every claim, which programs that read it count on.
    verdicts = claims.as_table(findings + own, whole.scale, whole.overrides)
    store.write_table("claims", whole.slug, verdicts)
    store.files.write(f"{whole.slug}.html", page.encode())
    return report
