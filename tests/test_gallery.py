"""The gallery's reproduction, against the folder that it ships with."""

import json

from helpers import ROOT

from cotsweep.report import claims
from cotsweep.report.page import beside, describe
from cotsweep.report.selection import Selection
from cotsweep.store import Store

FOLDER = ROOT / "examples/reproduction"


def test_its_commands_are_stored(cli):
    words = [FOLDER / "all.yaml", "--scale=fast", f"--results={FOLDER}/results", "--json"]
    assert {trial["state"] for trial in json.loads(cli("plan", *words).out)["trials"]} == {"done"}


def rows(scale):
    """The table row of each claim that the stored runs at this scale can judge."""
    store = Store(FOLDER / "results")
    records = [r for r in store.requests() if r.scale == scale and not r.overrides]
    for finding in claims.judge({r.figure: Selection(store, r) for r in records}):
        if check := finding.deciding:
            what, value, interval, threshold = describe(check)
            cells = [finding.claim.number, finding.claim.statement, f"**{finding.verdict}**", what]
            cells += [f"{value} ({interval})", threshold, *beside(check)]
            yield "| " + " | ".join(map(str, cells)) + " |"


def test_its_verdicts_are_those_of_the_stored_runs():
    page, found = (ROOT / "docs/gallery.md").read_text().splitlines(), [*rows("fast")]
    assert len(found) == 12
    assert [row for row in found if row not in page] == []
