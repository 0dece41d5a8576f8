"""Tune's searcher and scheduler, asked one question at a time. No Ray needs to be running.

Each is built afresh from a cell's stored samples, so that a kill loses none of their state.
"""

from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler

from cotsweep.config.section import digest
from cotsweep.store.samples import Sample
from cotsweep.sweep.space import Asha, SearchConfig


def tune_space(search: SearchConfig) -> dict[str, Any]:
    """A choice is made among indices, since Optuna takes no tuples."""
    return {
        key: tune.choice(range(len(domain.arguments)))
        if domain.distribution == "choice"
        else getattr(tune, domain.distribution)(*domain.arguments)
        for key, domain in search.space.items()
    }


def optuna_values(
    search: SearchConfig, samples: Iterable[Sample], index: int, attempt: int
) -> dict[str, Any]:
    import optuna
    from ray.tune.search.optuna import OptunaSearch

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seed = int(digest([search.options.seed, index, attempt])[:8], 16)
    space = OptunaSearch.convert_search_space(tune_space(search))
    searcher = OptunaSearch(space, metric="score", mode="min", seed=seed)
    choices = {k: d.arguments for k, d in search.space.items() if d.distribution == "choice"}
    for sample in samples:
        if sample.state in ("done", "pruned", "diverged"):
            point = {k: tuple(v) if isinstance(v, list) else v for k, v in sample.values.items()}
            point |= {key: listed.index(point[key]) for key, listed in choices.items()}
            # Optuna ranks a pruned point by how far it came, so a diverged one comes last.
            rungs = [s for s in sample.rungs if s is not None] if sample.state == "pruned" else None
            pruned = sample.state != "done"
            searcher.add_evaluated_point(point, sample.score, False, pruned, rungs)
    return {
        key: choices[key][value] if key in choices else search.space[key].tidy(value)
        for key, value in searcher.suggest(str(index)).items()
    }


def asha_stops(asha: Asha, earlier: Sequence[float], score: float) -> bool:
    """Whether a trial ends at a rung, where others have had the `earlier` scores."""
    if not earlier or score <= min(earlier) + asha.margin * abs(min(earlier)):
        return False  # on a plateau all score alike, and their order means nothing
    scheduler = ASHAScheduler(
        "rung", "score", "min", 1, reduction_factor=asha.reduction_factor, stop_last_trials=False
    )
    for number, value in enumerate([*earlier, score]):
        trial = SimpleNamespace(trial_id=str(number))
        scheduler.on_trial_add(None, trial)
        decision = scheduler.on_trial_result(None, trial, {"rung": 1, "score": value})
    return bool(decision == ASHAScheduler.STOP)
