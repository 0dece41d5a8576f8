"""`cotsweep doctor`: what this machine can do, with a remedy for each problem."""

import json

from cotsweep.engine.doctor import examine


def doctor(results: str, as_json: bool) -> int:
    """Returns 1 if there is a problem. A warning only costs speed or space."""
    findings = []
    for finding in examine(results):
        findings.append(finding)
        if not as_json:  # at once, since compiling takes minutes
            print(f"{finding.name:<15}{finding.status:<9}{finding.detail}", flush=True)
            if finding.remedy:
                print(f"{'':<24}remedy: {finding.remedy}")
    ok = all(finding.status != "problem" for finding in findings)
    if as_json:
        print(json.dumps({"ok": ok, "findings": [finding._asdict() for finding in findings]}))
    return 0 if ok else 1
