"""The claims that a sweep brings under `claims:`. `docs/extending.md` shows how to write one."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from cotsweep.config.source import Source, read_source
from cotsweep.errors import InputError
from cotsweep.report.claims import Finding, beside_halves, convergence, verdicts, with_halves
from cotsweep.report.claims.evidence import Evidence
from cotsweep.report.claims.paper import Claim
from cotsweep.report.claims.verdicts import Check
from cotsweep.report.scripts import scripts_of
from cotsweep.report.selection import Mismatch, Selection, levels
from cotsweep.sweep.lengths import halving


class SweepEvidence:
    """What a claim's function gets: the curves of its sweep."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, (self._sweep,) = evidence, evidence.runs

    def curve(self, where: Mapping[str, object] | None = None, **more: object) -> np.ndarray:
        """[1 + replicates, n]: the mean over seeds in row 0, and its bootstrap replicates.

        `where` picks one config by its columns. Unless it says otherwise, `predictor` is "model",
        `probe` is "composed" and `metric` is "risk". The rows of all curves are paired.
        """
        return self._evidence.curve(self._sweep, **{**(where or {}), **more})

    def values(self, column: str) -> list[Any]:
        """A column's values among the models, ascending."""
        return levels(self._evidence.runs[self._sweep].models, column)


Checks = Callable[[SweepEvidence], Iterable[Check]]


def claim(statement: str) -> Callable[[Checks], Claim]:
    """Makes a claim of a function that takes the evidence and yields checks."""
    if not isinstance(statement, str):
        raise TypeError('it takes the claim in words, as in @cotsweep.claim("CoT beats ICL")')

    def make(function: Checks) -> Claim:
        def checks(evidence: Evidence) -> Iterator[Check]:
            found = list(function(SweepEvidence(evidence)) or ())
            if not found or not all(isinstance(check, Check) for check in found):
                raise TypeError(f"{function.__name__} must yield at least one cotsweep.Check")
            return iter(found)

        return Claim(0, (), statement, checks)

    return make


def _judge(claim: Claim, run: Selection, source: Source) -> Finding:
    """A model on its plateau is no objection here, since that may be the very claim."""
    if run.is_partial:
        return Finding(claim, verdicts.NOT_RUN, reason=f"it needs all of {run.request.sweep}")
    evidence, half = Evidence({run.request.slug: run}), convergence.halved(run)
    try:
        checks = list(claim.checks(evidence))
        checks = with_halves(claim, checks, {run.request.slug: half}) if half else checks
    except Exception as error:
        reason = str(error) if isinstance(error, Mismatch) else source.explain(error)
        return Finding(claim, verdicts.NOT_RUN, reason=reason)
    if objection := evidence.objection():
        return Finding(claim, verdicts.INCONCLUSIVE, checks, objection)
    finding = Finding(claim, verdicts.combined(checks), checks)
    if half:
        return beside_halves(finding)
    option = halving(run.request.overrides)
    untested = f"at this length of training; --set {option} tests whether it would last"
    return dataclasses.replace(finding, reason=untested) if run.request.models else finding


def judge_own(runs: Iterable[Selection], first_number: int) -> list[Finding]:
    """Judges each run's own claims, and numbers them in order."""
    findings: list[Finding] = []

    def numbered(claim: Claim, run: Selection) -> Claim:
        number = first_number + len(findings)
        return dataclasses.replace(claim, number=number, figures=(run.request.slug,))

    for run in runs:
        for path in scripts_of(run).claims:
            try:
                source = read_source(path)
                claims = [v for v in vars(source.run(path)).values() if isinstance(v, Claim)]
                if not claims:
                    raise InputError(f"{path.name} defines no @cotsweep.claim")
            except InputError as error:
                whole = Claim(0, (), f"The claims of {path.name}", lambda _: iter(()))
                findings.append(Finding(numbered(whole, run), verdicts.NOT_RUN, reason=str(error)))
                continue
            for one in claims:
                findings.append(_judge(numbered(one, run), run, source))
    return findings
