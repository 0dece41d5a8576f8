"""The paper's 17 claims as checks. The thresholds are a reading of its prose, fixed before any run.

At other scales, n carries over as a multiple of d, and k and model sizes by rank.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, pairwise, product

import numpy as np

from cotsweep.models.trial import MODES
from cotsweep.report.claims.evidence import Evidence, over_seeds
from cotsweep.report.claims.statistics import (
    SOLVED,
    bounded_ratio,
    examples_needed,
    gap,
    largest_difference,
    mean_ratio,
    mean_risk,
    smoothed,
    solved,
)
from cotsweep.report.claims.timing import Duration, Fall, windows_of
from cotsweep.report.claims.verdicts import Check, Measure
from cotsweep.report.selection import Mismatch, along, levels, pick, shown_steps

Checks = Iterator[Check]


@dataclass(frozen=True)
class Claim:
    number: int
    figures: tuple[str, ...]
    statement: str
    checks: Callable[[Evidence], Checks]


CLAIMS: list[Claim] = []


def claim(
    number: int, figures: str, statement: str
) -> Callable[[Callable[[Evidence], Checks]], None]:
    return lambda checks: CLAIMS.append(Claim(number, tuple(figures.split()), statement, checks))


def _ks(evidence: Evidence, figure: str) -> list[int]:
    return levels(evidence.models(figure), "task.k", 3)


def _d(evidence: Evidence, figure: str) -> int:
    return int(levels(evidence.models(figure), "task.d", 1)[0])


@claim(1, "fig2", "For each d, the curves of all k lie together from n = 2d on")
def _universal_in_k(e: Evidence) -> Checks:
    for d in levels(e.models("fig2"), "task.d", 2):
        for a, b in combinations(_ks(e, "fig2"), 2):
            distance = gap(e.curve("fig2", d=d, k=a), e.curve("fig2", d=d, k=b), first=2 * d)
            yield Check(f"d = {d}: gap between k = {a} and {b}", distance, "≤", 0.03)


@claim(2, "fig2", "Twice the d needs about twice the examples")
def _linear_in_d(e: Evidence) -> Checks:
    small, large = levels(e.models("fig2"), "task.d", 2)
    curves = (e.curve("fig2", d=d, k=_ks(e, "fig2")[-1]) for d in (large, small))
    ratio = bounded_ratio(*map(examples_needed, curves))
    what = f"n* at d = {large} over n* at d = {small}"
    yield Check(what, ratio, "≥", 1.5, no_effect=1)
    yield Check(what, ratio, "≤", 2.5)


@claim(3, "fig3", "A k well above d raises the composed risk")
def _wide_k_costs(e: Evidence) -> Checks:
    _, middle, wide = _ks(e, "fig3")
    ratio = mean_ratio(e.curve("fig3", k=wide), e.curve("fig3", k=middle))
    yield Check(f"mean risk, k = {wide} over k = {middle}", ratio, "≥", 1.5, no_effect=1)


def _layer(e: Evidence, figure: str, layer: int, **where: object) -> np.ndarray:
    return e.curve(figure, probe="per_layer", layer=layer, **where)


@claim(4, "fig3", "Layer 1's risk does not depend on k")
def _first_layer_ignores_k(e: Evidence) -> Checks:
    for a, b in combinations(_ks(e, "fig3"), 2):
        distance = gap(_layer(e, "fig3", 1, k=a), _layer(e, "fig3", 1, k=b))
        yield Check(f"gap between k = {a} and {b}", distance, "≤", 0.03)


@claim(5, "fig3", "Layer 2's risk rises with k")
def _second_layer_follows_k(e: Evidence) -> Checks:
    for a, b in pairwise(_ks(e, "fig3")):
        ratio = mean_ratio(_layer(e, "fig3", 2, k=b), _layer(e, "fig3", 2, k=a))
        yield Check(f"mean risk, k = {b} over k = {a}", ratio, "≥", 1.25, no_effect=1)


@claim(6, "fig3", "The composed risk follows layer 1 for small k, and layer 2 for large k")
def _composed_follows_a_layer(e: Evidence) -> Checks:
    for k, layer in zip(_ks(e, "fig3"), (1, 1, 2), strict=True):
        composed, alone = e.curve("fig3", k=k), _layer(e, "fig3", layer, k=k)
        distance = largest_difference(smoothed(composed), smoothed(alone), first=2 * _d(e, "fig3"))
        yield Check(f"k = {k}: largest difference from layer {layer}", distance, "≤", 0.03)


def _better(what: str, a: np.ndarray, b: np.ndarray) -> Check:
    return Check(what, mean_ratio(a, b), "≤", 0.9, no_effect=1, of_limits=True)


@claim(7, "fig4", "CoT-I/O beats CoT-I, and CoT-I beats ICL, at every model size")
def _order_of_modes(e: Evidence) -> Checks:
    sizes = levels(e.models("fig4"), "model.size", 3)
    for size in sizes:
        icl, cot_i, cot_io = (e.curve("fig4", size=size, mode=mode) for mode in MODES)
        if size == sizes[-1]:
            excess = Measure.of(mean_risk(cot_io) - mean_risk(cot_i))
            yield Check(f"{size}: mean risk, cot_io minus cot_i", excess, "≤", 0.01)
        else:
            yield _better(f"{size}: mean risk, cot_io over cot_i", cot_io, cot_i)
        yield _better(f"{size}: mean risk, cot_i over icl", cot_i, icl)


@claim(8, "fig4", "CoT-I needs the largest model, and no size solves ICL")
def _solved_by_size(e: Evidence) -> Checks:
    sizes = levels(e.models("fig4"), "model.size", 3)
    for size in sizes[1:]:
        yield solved(f"cot_i {size}", e.curve("fig4", size=size, mode="cot_i"), size == sizes[-1])
    for size in sizes:
        yield solved(f"icl {size}", e.curve("fig4", size=size, mode="icl"), False)


@claim(9, "fig5", "CoT-I/O solves every k by n = 7d, CoT-I only the smallest, and ICL none")
def _solved_by_k(e: Evidence) -> Checks:
    ks, d = _ks(e, "fig5"), _d(e, "fig5")
    for k in ks:
        icl, cot_i, cot_io = (e.curve("fig5", k=k, mode=mode) for mode in MODES)
        yield Check(f"cot_io k = {k}: n*", Measure.of(*examples_needed(cot_io)), "≤", 7 * d)
        yield solved(f"cot_i k = {k}", cot_i, k == ks[0])
        yield solved(f"icl k = {k}", icl, False)


def _chain_modes(e: Evidence, figure: str) -> dict[str, str]:
    """CoT-X and its mode, with the most steps first and without ICL."""
    models = e.models(figure)
    modes = sorted({*zip(shown_steps(models), models["mode"], strict=True)}, reverse=True)
    named = {f"CoT-{steps}": mode for steps, mode in modes if steps > 1}
    if len(named) != 3:
        raise Mismatch(f"it needs 3 kinds of CoT-X, not {len(named)}")
    return named


@claim(10, "fig6", "Every CoT-X solves the deep linear task from one example")
def _one_shot(e: Evidence) -> Checks:
    for name, mode in _chain_modes(e, "fig6").items():
        yield Check(
            f"{name}: risk at n = 1", Measure.of(e.curve("fig6", mode=mode)[:, 1]), "≤", SOLVED
        )


@claim(11, "fig6", "ICL is level with least squares below n = d")
def _icl_is_least_squares(e: Evidence) -> Checks:
    d = _d(e, "fig6")
    icl, fitted = e.curve("fig6", mode="icl"), e.curve("fig6", predictor="least_squares")
    distance = largest_difference(icl[:, :d], fitted[:, :d], first=1)
    yield Check("largest difference for n below d", distance, "≤", 0.1, of_limits=True)


@claim(12, "fig6", "More steps are learned sooner, and ICL never learns in one shot")
def _more_steps_sooner(e: Evidence) -> Checks:
    times = {
        name: Duration.until(0.1, *e.one_shot_history("fig6", mode=mode))
        for name, mode in _chain_modes(e, "fig6").items()
    }
    for more, fewer in pairwise(times):
        ratio = times[more].over(times[fewer])
        yield Check(f"steps to 0.1, {more} over {fewer}", ratio, "<", 1, no_effect=1)
    lowest = over_seeds(e.one_shot_history("fig6", mode="icl")[1].min(-1))
    yield Check("ICL: lowest risk at n = 1", Measure.of(lowest), ">", 0.1)


def _layers(e: Evidence, figure: str) -> list[int]:
    return levels(pick(e.runs[figure].models, mode="cot_io", probe="per_layer"), "layer")


@claim(13, "fig7", "Layers are learned in sudden drops, at separate times")
def _sudden_drops(e: Evidence) -> Checks:
    to_solve, falls = Duration.until(SOLVED, *e.one_shot_history("fig7", mode="cot_io")), []
    for layer in _layers(e, "fig7"):
        plateau = e.curve("fig7", predictor="bayes", probe="per_layer", layer=layer)[0, 0]
        if plateau < 0.6:
            e.cannot_show = f"a layer's plateau lies at {plateau:.2f}, below the 0.6 of its fall"
        history = e.one_shot_history("fig7", mode="cot_io", probe="per_layer", layer=layer)
        falls.append(Fall.between(0.6, 0.1, *history))
        share = falls[-1].duration.over(to_solve)
        yield Check(f"layer {layer}: its fall over the time to solve", share, "≤", 0.25)
    yield Check("separate windows", windows_of(falls), "≥", 2)


@claim(14, "fig7 fig8", "A layer's prediction ignores the other steps of the prompt")
def _filtering(e: Evidence) -> Checks:
    for layer in _layers(e, "fig7"):
        where = {"mode": "cot_io", "layer": layer}
        true, filtered = (
            e.one_shot_history("fig7", probe=p, **where)[1] for p in ("per_layer", "filtered")
        )
        distance = Measure.of_distance(over_seeds(np.abs(true - filtered).mean(-1)))
        yield Check(f"deep linear, layer {layer}: gap when filtered", distance, "≤", 0.05)
        control = mean_risk(e.curve("fig7", probe="filtered_control", **where))
        yield Check(f"deep linear, layer {layer}: control's risk", Measure.of(control), "≥", 0.5)
    task = {"d": levels(e.models("fig8"), "task.d")[0], "k": _ks(e, "fig8")[1], "layer": 1}
    true = e.curve("fig8", probe="per_layer", **task)
    for probe in ("y_zero", "y_random"):
        yield Check(
            f"MLP: gap with {probe}", gap(true, e.curve("fig8", probe=probe, **task)), "≤", 0.02
        )
    control = mean_risk(e.curve("fig8", probe="filtered_control", **task))
    yield Check("MLP: control's risk", Measure.of(control), "≥", 0.5)


@claim(15, "fig9", "Each layer of CoT-I/O does as well as ICL on that layer alone")
def _like_single_layers(e: Evidence) -> Checks:
    for d, k, layer in product(levels(e.models("fig9"), "task.d", 2), _ks(e, "fig9"), (1, 2)):
        distance = gap(
            _layer(e, "fig9", layer, d=d, k=k), e.curve("fig9", d=d, k=k, only_layer=layer)
        )
        yield Check(f"d = {d}, k = {k}, layer {layer}: gap", distance, "≤", 0.05)


@claim(16, "fig10", "Depth matters; more heads or width do not")
def _depth_matters(e: Evidence) -> Checks:
    def three_curves(column: str) -> list[np.ndarray]:
        sizes = along(e.models("fig10"), column)
        return [
            e.curve("fig10", trial=list(pick(sizes, {column: value})["trial"]))
            for value in levels(sizes, column, 3)
        ]

    shallow, usual, _ = three_curves("model.layers")
    ratio = mean_ratio(shallow, usual)
    yield Check("mean risk, fewest layers over the usual", ratio, "≥", 1.2, 1, of_limits=True)
    for name in ("heads", "width"):
        change = np.abs(mean_risk(three_curves(f"model.{name}")[2]) - mean_risk(usual))
        yield Check(
            f"change in mean risk with twice the {name}", Measure.of_distance(change), "≤", 0.02
        )


@claim(17, "fig11", "Layer 2 matches least squares, except for the largest k")
def _like_least_squares(e: Evidence) -> Checks:
    for k, comparison in zip(_ks(e, "fig11"), "≤≤>", strict=True):
        distance = gap(
            _layer(e, "fig11", 2, k=k), _layer(e, "fig11", 2, k=k, predictor="least_squares")
        )
        what = f"k = {k}: gap to least squares"
        yield Check(what, distance, comparison, 0.03, of_limits=comparison == ">")
