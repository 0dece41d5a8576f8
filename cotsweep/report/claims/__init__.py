"""Judges the paper's claims from stored risks. `docs/claims.md` gives the rules."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from cotsweep.config.settings import TrainConfig
from cotsweep.report.claims import convergence, verdicts
from cotsweep.report.claims.evidence import BayesEvidence, Evidence
from cotsweep.report.claims.paper import CLAIMS, Claim
from cotsweep.report.claims.verdicts import Check
from cotsweep.report.selection import Mismatch, Selection
from cotsweep.store.schemas import SCHEMAS
from cotsweep.sweep.lengths import halving

# Earlier releases' files lack these columns, so the table's schema does not ask for them.
ADDED_COLUMNS = (
    *(("bayes", "float64"), ("halved", "float64")),
    *(("effect", "string"), ("sweep", "string")),
)


@dataclass(frozen=True)
class Finding:
    claim: Claim
    verdict: str
    checks: Sequence[Check] = ()
    reason: str = ""
    decided_by: Check | None = None  # where that is not the least favourable check

    @property
    def deciding(self) -> Check | None:
        return self.decided_by or (verdicts.deciding(self.checks) if self.checks else None)


def _with_bayes(claim: Claim, checks: list[Check], runs: Mapping[str, Selection]) -> list[Check]:
    try:
        ideal = [check.measure for check in claim.checks(BayesEvidence(runs))]
    except Mismatch:
        return checks
    return [
        check if math.isnan(measure.value) else replace(check, bayes=measure)
        for check, measure in zip(checks, ideal, strict=True)
    ]


def _is_as_published(run: Selection) -> bool:
    return run.request.scale == "paper" and run.models["train.steps"].min() >= TrainConfig.steps


def with_halves(claim: Claim, checks: list[Check], halves: Mapping[str, Selection]) -> list[Check]:
    pairs = zip(checks, claim.checks(Evidence(halves)), strict=True)
    return [replace(check, halved=earlier.measure) for check, earlier in pairs]


def beside_halves(finding: Finding) -> Finding:
    """A verdict stands if half the training gave it too, and more would not reach a threshold."""
    checks = finding.checks
    earlier = [replace(check, measure=check.halved) for check in checks if check.halved]
    if finding.verdict == verdicts.FAILS:  # one failure that stays is enough
        pairs = zip(checks, earlier, strict=True)
        twice = (now for now, before in pairs if now.verdict == before.verdict == verdicts.FAILS)
        if firm := [check for check in twice if not check.is_moving]:
            return replace(finding, decided_by=verdicts.deciding(firm))
    if (before := verdicts.combined(earlier)) != finding.verdict:
        reason = f"its checks give '{finding.verdict}', but '{before}' after half the training"
        return replace(finding, verdict=verdicts.UNDERTRAINED, reason=reason)
    moving = [check for check in checks if check.is_moving]
    if moving or finding.verdict == verdicts.FAILS:
        reason = f"its checks give '{finding.verdict}', but twice the training could change that"
        moving.sort(key=lambda check: (check.verdict != finding.verdict, check.margin))
        shown = next(iter(moving), None)
        return replace(finding, verdict=verdicts.UNDERTRAINED, reason=reason, decided_by=shown)
    return finding


def judge_one(
    claim: Claim, runs: Mapping[str, Selection], halves: Mapping[str, Selection] | None = None
) -> Finding:
    """Judges a claim on `runs`, the sweeps by figure. Part of a sweep decides nothing.

    `halves` holds the same sweeps with half the training.
    """
    if absent := [name for name in claim.figures if name not in runs or runs[name].is_partial]:
        return Finding(claim, verdicts.NOT_RUN, reason=f"it needs all of {' and '.join(absent)}")
    runs = {figure: runs[figure] for figure in claim.figures}
    halves = {figure: half for figure, half in (halves or {}).items() if figure in runs}
    evidence, has_halves = Evidence(runs), len(halves) == len(runs)
    try:
        checks = _with_bayes(claim, list(claim.checks(evidence)), runs)
        checks = with_halves(claim, checks, halves) if has_halves else checks
    except Mismatch as mismatch:
        return Finding(claim, verdicts.NOT_RUN, reason=str(mismatch))
    if evidence.cannot_show:
        return Finding(claim, verdicts.UNTESTABLE, checks, evidence.cannot_show)
    if impossible := next((check for check in checks if check.is_untestable), None):
        reason = "the Bayes estimator fails this check too"
        return Finding(claim, verdicts.UNTESTABLE, checks, reason, impossible)
    if objection := evidence.objection():
        return Finding(claim, verdicts.INCONCLUSIVE, checks, objection)
    finding = Finding(claim, verdicts.combined(checks), checks)
    if all(map(_is_as_published, runs.values())):
        return finding
    if has_halves:
        finding = beside_halves(finding)
    if sign := convergence.stalled(evidence):
        return replace(finding, verdict=verdicts.UNDERTRAINED, reason=sign)
    unhalved = (run.request.overrides for figure, run in runs.items() if figure not in halves)
    lacking = [f"a run with --set {option}" for option in sorted({*map(halving, unhalved)})]
    lacking += ["the blind probe"] if convergence.lacks_blind(evidence) else []
    if lacking and finding.verdict != verdicts.UNDERTRAINED:
        needs = " and ".join(lacking)
        reason = f"its checks give '{finding.verdict}', but the test of convergence needs {needs}"
        return replace(finding, verdict=verdicts.INCONCLUSIVE, reason=reason)
    return finding


def judge(runs: Mapping[str, Selection]) -> list[Finding]:
    whole = {figure: run for figure, run in runs.items() if not run.is_partial}
    halves = {figure: half for figure, run in whole.items() if (half := convergence.halved(run))}
    return [judge_one(claim, runs, halves) for claim in CLAIMS]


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
            "sweep": None if finding.claim in CLAIMS else finding.claim.figures[0],
        }
        checks = [
            {
                "check": c.what,
                **vars(c.measure),
                "comparison": c.comparison,
                "threshold": c.threshold,
                "check_verdict": c.verdict,
                "bayes": c.bayes and c.bayes.value,
                "halved": c.halved and c.halved.value,
                "effect": c.effect,
            }
            for c in finding.checks
        ]
        rows += [claim | check for check in checks or [{}]]
    return pa.Table.from_pylist(rows, pa.schema([*SCHEMAS["claims"], *ADDED_COLUMNS]))
