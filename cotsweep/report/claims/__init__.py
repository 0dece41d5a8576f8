"""Judges the paper's claims from stored risks. `docs/claims.md` gives the rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from cotsweep.report.claims import verdicts
from cotsweep.report.claims.evidence import Evidence
from cotsweep.report.claims.paper import CLAIMS, Claim
from cotsweep.report.claims.verdicts import Check
from cotsweep.report.selection import Mismatch, Selection
from cotsweep.store.schemas import SCHEMAS


@dataclass(frozen=True)
class Finding:
    claim: Claim
    verdict: str
    checks: Sequence[Check] = ()
    reason: str = ""

    @property
    def deciding(self) -> Check | None:
        return verdicts.deciding(self.checks) if self.checks else None


def judge_one(claim: Claim, runs: Mapping[str, Selection]) -> Finding:
    """Judges a claim on `runs`, the sweeps by figure. Part of a sweep decides nothing."""
    if absent := [name for name in claim.figures if name not in runs or runs[name].is_partial]:
        return Finding(claim, verdicts.NOT_RUN, reason=f"it needs all of {' and '.join(absent)}")
    evidence = Evidence({figure: runs[figure] for figure in claim.figures})
    try:
        checks = list(claim.checks(evidence))
    except Mismatch as mismatch:
        return Finding(claim, verdicts.NOT_RUN, reason=str(mismatch))
    if objection := evidence.objection():
        return Finding(claim, verdicts.INCONCLUSIVE, checks, objection)
    return Finding(claim, verdicts.combined(checks), checks)


def judge(runs: Mapping[str, Selection]) -> list[Finding]:
    return [judge_one(claim, runs) for claim in CLAIMS]


def as_table(findings: Sequence[Finding], scale: str, overrides: Sequence[str]) -> pa.Table:
    """A row for each check, and one for a claim that has none."""
    rows = []
    for finding in findings:
        claim = {
            "scale": scale,
            "set": " ".join(overrides),
            "claim": finding.claim.number,
            "statement": finding.claim.statement,
            "verdict": finding.verdict,
            "reason": finding.reason,
        }
        checks = [
            {
                "check": c.what,
                **vars(c.measure),
                "comparison": c.comparison,
                "threshold": c.threshold,
                "check_verdict": c.verdict,
            }
            for c in finding.checks
        ]
        rows += [claim | check for check in checks or [{}]]
    return pa.Table.from_pylist(rows, SCHEMAS["claims"])
