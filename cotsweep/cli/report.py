"""`cotsweep report`: one page with the figures, the verdicts and where they came from."""

import base64
import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jinja2

from cotsweep.cli import console
from cotsweep.errors import InputError
from cotsweep.report import claims
from cotsweep.report.claims.verdicts import Check
from cotsweep.report.plots.render import render
from cotsweep.report.selection import Selection
from cotsweep.store import Request, Store
from cotsweep.store.frames import find_requests
from cotsweep.system import bundled


def describe(check: Check | None) -> list[str]:
    if check is None:
        return [""] * 4
    value, low, high = vars(check.measure).values()
    measured = "not reached" if math.isnan(value) else f"{value:.3g}"
    return [
        check.what,
        measured,
        f"{low:.3g} to {high:.3g}",
        f"{check.comparison} {check.threshold:g}",
    ]


def _chosen(store: Store, scale: str | None, overrides: Sequence[str]) -> list[Request]:
    """The sweeps of one scale and one set of overrides: those asked for, or else the latest."""
    requests = find_requests(store, None, scale)
    exact = [request for request in requests if request.overrides == list(overrides)]
    candidates = exact if overrides else exact or requests
    if not candidates:
        raise InputError(f"no sweep in '{store.files.label}' ran with that --scale and --set")
    # A smoke run, or a sweep with no figure of the paper, must not hide a real run.
    latest = max(candidates, key=lambda r: (r.scale != "smoke", bool(r.figure), r.time))
    return [r for r in candidates if (r.scale, r.overrides) == (latest.scale, latest.overrides)]


def _trials(store: Store, requests: Sequence[Request]) -> list[dict[str, Any]]:
    trials: dict[str, dict[str, Any]] = {}
    for request in requests:
        for trial in request.models:
            entry = {"id": trial["id"], "name": f"{request.sweep}: {trial['name']}", "sweeps": []}
            trials.setdefault(trial["id"], entry)["sweeps"].append(request.sweep)
    stored = [name for name in store.names("trials") if name in trials]
    for row in store.read_table("trials", stored).to_pylist():
        trials[row["trial"]] |= row | {"time": console.duration(row["seconds"])}
    return list(trials.values())


def report(results: str, scale: str | None, overrides: Sequence[str]) -> int:
    store = Store(results)
    requests = _chosen(store, scale, overrides)
    runs = {request.slug: Selection(store, request) for request in requests}
    complete = {slug: run for slug, run in runs.items() if not run.missing()}
    # The latest sweep that draws a figure speaks for it, unless one is named after it.
    ranked = sorted(complete.values(), key=lambda run: run.request.sweep == run.request.figure)
    by_figure = {run.request.figure: run for run in ranked if run.request.figure}
    findings = claims.judge(by_figure)
    requests.sort(key=lambda request: bundled.natural_order(request.sweep))
    figures = []
    for request in requests:
        png = store.files.read(render(runs[request.slug])[0]) if request.slug in complete else b""
        encoded = base64.b64encode(png).decode()
        figures.append(
            {
                "name": request.sweep,
                "anchor": request.slug,
                "png": encoded,
                "command": request.command(),
            }
        )
    whole = dataclasses.replace(requests[0], sweep="report")
    tally = ", ".join(
        f"{n} {verdict}" for verdict, n in Counter(f.verdict for f in findings).most_common()
    )
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = environment.from_string(
        (bundled.PACKAGE / "report/page.html.jinja").read_text("utf-8")
    ).render(
        stamp=whole.stamp,
        tally=f"Verdicts: {tally}",
        findings=findings,
        describe=describe,
        figures=figures,
        anchors={figure: run.request.slug for figure, run in by_figure.items()},
        trials=_trials(store, requests),
    )
    store.write_table("claims", whole.slug, claims.as_table(findings, whole.scale, whole.overrides))
    store.files.write(f"{whole.slug}.html", page.encode())
    rows = [(f.claim.number, f.verdict, *describe(f.deciding), f.reason) for f in findings]
    print(f"Claims at {whole.stamp}: {tally}\n")
    print(
        console.table(
            ("#", "verdict", "deciding check", "measured", "interval", "threshold", ""), rows
        )
    )
    print(f"\nReport:   {store.files.describe(f'{whole.slug}.html')}")
    print(f"Verdicts: {store.files.describe(f'claims/{whole.slug}.parquet')}")
    return 0
