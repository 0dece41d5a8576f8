import cotsweep


@cotsweep.claim("Within the training length, risk is within 0.05 of least squares away from n = d")
def matches_least_squares(evidence):
    (d,), (last,) = evidence.values("task.d"), evidence.values("train.examples")
    away = [n for n in range(last + 1) if abs(n - d) > d / 2]
    fitted = evidence.curve(predictor="direct_least_squares")
    for kind in evidence.values("backbone.kind"):
        gaps = abs(evidence.curve({"backbone.kind": kind}) - fitted)[:, away]
        yield cotsweep.Check(f"{kind}: largest difference", gaps.max(1), "<=", 0.05)
