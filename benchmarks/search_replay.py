"""Replays searches on stored training curves, with cotsweep's own sampling and stopping.

    python benchmarks/search_replay.py [RESULTS]

With RESULTS, a folder in which `plateaus.yaml` has run, it first renews `plateaus.parquet`.
Compute is counted in fully trained trials, one after another.
"""

import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import cotsweep
from cotsweep.engine.runners.tune_algorithms import asha_stops, optuna_values
from cotsweep.engine.search.driver import OPTUNA_ATTEMPTS
from cotsweep.store.samples import Sample
from cotsweep.sweep.space import Asha, Domain, Metric, Options, SearchConfig

TABLE = Path(__file__).with_name("plateaus.parquet")
# Each range reaches half a step beyond the table's values, to which a sample is rounded.
SPACE = {
    "train.matrix_lr": Domain("loguniform", (0.001 / 2**0.5, 0.032 * 2**0.5)),
    "train.lr": Domain("loguniform", (0.001 / 3**0.5, 0.027 * 3**0.5)),
    "train.grow_dims": Domain("uniform", (-0.15, 0.95)),
    "train.beta1": Domain("uniform", (0.6, 1.0)),
}
SAMPLES, CLOSE = 48, 0.005
RULES = {
    "from 1/16, halving": Asha(grace_period=1 / 16, reduction_factor=2, margin=0),
    "from 1/16, quartering": Asha(grace_period=1 / 16, margin=0),
    "from 1/16, quartering, margin 0.1": Asha(grace_period=1 / 16, margin=0.1),
    "from 1/8, halving": Asha(grace_period=1 / 8, reduction_factor=2, margin=0),
    "from 1/4, halving": Asha(reduction_factor=2, margin=0),
    "at 1/4, quartering": Asha(margin=0),
    "at 1/4, quartering, margin 0.03 (the default)": Asha(),
    "at 1/4, quartering, margin 0.1": Asha(margin=0.1),
    "at 1/2, quartering": Asha(grace_period=0.5, margin=0),
}


def extract(results: str) -> None:
    """Each model's mean risk at each share of training, and on other prompts at the end."""
    wanted, keys = "predictor == 'model' and probe == 'composed' and n > 0", list(SPACE)
    history = cotsweep.load_history(results, sweep="plateaus").query(wanted)
    history["share"] = (history["step"] / history["train.steps"]).astype(str)
    table = history.pivot_table("risk", keys, "share")
    table["final"] = (
        cotsweep.load(results, sweep="plateaus").query(wanted).groupby(keys)["risk"].mean()
    )
    table.to_parquet(TABLE)


def nearest(table: pd.DataFrame, values: dict[str, float]) -> tuple[float, ...]:
    def snap(key: str, levels: np.ndarray) -> float:
        scale = np.log if SPACE[key].distribution == "loguniform" else np.asarray
        return float(levels[np.abs(scale(levels) - scale(values[key])).argmin()])

    return tuple(snap(level.name, level.to_numpy()) for level in table.index.levels)


def replay(
    table: pd.DataFrame, algorithm: str, asha: Asha | None, seed: int, count: int = SAMPLES
) -> Iterator[tuple[Sample, float]]:
    """Each sample as it ends, with the share of training that it took."""
    search = SearchConfig(SPACE, Options(seed=seed), Metric(), asha)
    samples: dict[tuple[float, ...], Sample] = {}
    for index in range(count):
        for attempt in range(10_000):
            if algorithm == "optuna" and attempt < OPTUNA_ATTEMPTS:
                values = optuna_values(search, samples.values(), index, attempt)
            else:
                values = search.random_values(index, attempt)
            if (point := nearest(table, values)) not in samples:
                break
        curve = table.loc[point]
        sample = Sample(
            index, dict(zip(SPACE, point, strict=True)), [], "done", score=curve["final"]
        )
        cost = 1.0
        for rung, share in enumerate(asha.rungs if asha else []):
            earlier = [one.rungs[rung] for one in samples.values() if len(one.rungs) > rung]
            sample.rungs.append(score := curve[str(share)])
            if asha and asha_stops(asha, [s for s in earlier if s is not None], score):
                sample.state, sample.score, cost = "pruned", score, share
                break
        samples[point] = sample
        yield sample, cost


def final(table: pd.DataFrame, sample: Sample) -> float:
    return float(table.loc[tuple(sample.values.values()), "final"])


def stopping_rules(table: pd.DataFrame, repeats: int = 200) -> None:
    print(f"Random search of {SAMPLES}, {repeats} repeats: the winner is cut; compute")
    for name, asha in RULES.items():
        runs = [list(replay(table, "random", asha, seed)) for seed in range(100, 100 + repeats)]
        winners = [min((s for s, _ in run), key=lambda s: final(table, s)) for run in runs]
        cut = statistics.fmean(winner.state == "pruned" for winner in winners)
        spent = statistics.fmean(cost for run in runs for _, cost in run)
        print(f"  {name}: {cut:.0%}; {spent:.0%}")


def time_to_match(table: pd.DataFrame, repeats: int = 25) -> None:
    print(f"Compute to get within {CLOSE} of the best of {SAMPLES} other random samples")
    for algorithm, asha in [
        ("random", None),
        ("random", Asha()),
        ("optuna", None),
        ("optuna", Asha()),
    ]:
        shares = []
        for seed in range(repeats):
            goal = min(final(table, s) for s, _ in replay(table, "random", None, 1000 + seed))
            spent = 0.0
            for sample, cost in replay(table, algorithm, asha, seed, len(table)):
                spent += cost
                if sample.state == "done" and final(table, sample) <= goal + CLOSE:
                    break
            else:
                spent = np.inf
            shares.append(spent / SAMPLES)
        first = ", ".join(f"{share:.0%}" for share in shares[:5])
        print(
            f"  {algorithm}{' with ASHA' if asha else ''}: seeds 0 to 4 take {first}, median "
            f"{statistics.median(shares[:5]):.0%}; of all: {statistics.median(shares):.0%}"
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        extract(sys.argv[1])
    stored = pd.read_parquet(TABLE)
    time_to_match(stored)
    stopping_rules(stored)
