"""`cotsweep report`: one page with the figures, the verdicts and where they came from."""

from collections.abc import Sequence

from cotsweep.cli import console
from cotsweep.engine.records import find_records, stale_note
from cotsweep.report import page
from cotsweep.report.page import beside, describe, remark
from cotsweep.report.scripts import scripts_of
from cotsweep.report.selection import Selection
from cotsweep.store import Store

HEADER = (
    "#",
    "verdict",
    "deciding check",
    "measured",
    "interval",
    "threshold",
    "Bayes",
    "half",
    "",
)


def report(results: str, scale: str | None, overrides: Sequence[str]) -> int:
    store = Store(results)
    requests = page.latest_group(find_records(store, [], scale, overrides))
    stale = {request.slug: stale_note(store, request) for request in requests}
    written = page.write(store, requests, [slug for slug in stale if stale[slug]], console.duration)
    problems = (scripts_of(Selection(store, request)).problem for request in requests)
    for note in filter(None, [*stale.values(), *problems]):
        print(f"note: {note}")
    rows = [
        (f.claim.number, f.verdict, *describe(f.deciding), *beside(f.deciding), remark(f))
        for f in written.findings
    ]
    if rows:
        print(f"Claims, {written.stamp}: {written.tally}", *written.conditions, sep="\n")
        print(f"\n{console.table(HEADER, rows)}\n")
    print(f"Report:   {store.files.describe(f'{written.name}.html')}")
    if rows:
        print(f"Verdicts: {store.files.describe(f'claims/{written.name}.parquet')}")
    return 0
