"""Stored curves with their bootstrap replicates. Row 0 of every array is the estimate itself."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from cotsweep.config.settings import BLOCKS
from cotsweep.report.claims.verdicts import REPLICATES
from cotsweep.report.selection import Mismatch, Selection, pick

FIELDS = {"d": "task.d", "k": "task.k", "size": "model.size", "only_layer": "task.only_layer"}


@functools.cache
def _resampling_weights(count: int, stream: int) -> np.ndarray:
    """Bootstrap weights [replicates + 1, count], alike for all curves so that they stay paired."""
    draws = np.random.default_rng(stream).multinomial(count, np.ones(count) / count, REPLICATES)
    return np.vstack([np.ones(count), draws]) / count


def _as_array(rows: pd.DataFrame, axes: list[str], column: str = "risk") -> np.ndarray:
    seeds = rows["seed"].fillna(0) if "seed" in rows else 0
    rows = rows.filter([*axes, column]).assign(seed=seeds).sort_values(axes)
    shape = [rows[axis].nunique() for axis in axes]
    if rows.duplicated(axes).any() or len(rows) != np.prod(shape):
        raise Mismatch("the sweep varies more than the claim is about")
    return rows[column].to_numpy(float).reshape(shape)


def over_seeds(values: np.ndarray) -> np.ndarray:
    """Averages values [replicates + 1, seeds] over each replicate's resampled seeds."""
    weights = _resampling_weights(values.shape[1], stream=1)
    return (np.where(weights > 0, values, 0) * weights).sum(1)


class Evidence:
    """Gives one claim its curves, and records which models they came from."""

    def __init__(self, runs: Mapping[str, Selection]) -> None:
        self.runs = runs
        self.used: dict[str, set[str]] = {figure: set() for figure in runs}
        self.cannot_show = ""  # why this scale cannot show the claim, if the claim finds a reason

    def models(self, figure: str) -> pd.DataFrame:
        """A row for each model."""
        return self.runs[figure].models.drop_duplicates("trial")

    def _picked(self, figure: str, table: pd.DataFrame, where: dict[str, object]) -> pd.DataFrame:
        fields = {FIELDS.get(name, name): value for name, value in where.items()}
        rows = pick(table, {"predictor": "model", "probe": "composed"} | fields)
        self.used[figure] |= set(rows["trial"][rows["predictor"] == "model"].unique())
        return rows

    def curve(self, figure: str, **where: object) -> np.ndarray:
        """[replicates + 1, n]: composed risk of the model, unless `where` says otherwise."""
        run, metric = self.runs[figure], str(where.get("metric", "risk"))
        blocks = run.blocks if metric == "risk" else run.metric(metric, "blocks")
        column = "risk" if metric == "risk" else "value"
        risks = _as_array(self._picked(figure, blocks, where), ["seed", "block", "n"], column)
        by_seed = np.einsum(
            "rb,sbn->rsn", _resampling_weights(BLOCKS, stream=0), risks, optimize=True
        )
        return np.einsum("rs,rsn->rn", _resampling_weights(len(risks), stream=1), by_seed)

    def one_shot_history(self, figure: str, **where: object) -> tuple[np.ndarray, np.ndarray]:
        """The steps, and the risk at n = 1 [replicates + 1, seeds, steps].

        The history keeps no blocks. Its prompts are the same at every step, so a replicate shifts
        the whole curve by one normal multiple of its standard errors.
        """
        rows = self._picked(figure, self.runs[figure].history, {"n": 1, **where})
        risk, stderr = (_as_array(rows, ["seed", "step"], column) for column in ("risk", "stderr"))
        stream = list(repr(sorted(where.items())).encode())
        shifts = np.append(0, np.random.default_rng(stream).standard_normal(REPLICATES))
        return np.sort(rows["step"].unique()), risk + shifts[:, None, None] * stderr

    def used_models(self) -> Iterator[tuple[Selection, dict[str, Any], pd.DataFrame]]:
        """Each model that gave a curve: its run, its entry in the record, and its rows."""
        for figure, trials in self.used.items():
            run = self.runs[figure]
            for entry in (entry for entry in run.request.trials if entry["id"] in trials):
                yield run, entry, pick(run.models, trial=entry["id"]).sort_values("n")

    def objection(self) -> str:
        """Why the models that were used cannot be compared; empty if they can."""
        for figure, trials in self.used.items():
            if not trials:
                continue  # a claim about baselines alone
            rows = pick(self.runs[figure].models, trial=sorted(trials))
            if rows["train.steps"].nunique() > 1 or rows["eval.prompts"].nunique() > 1:
                return "its models had different numbers of steps or prompts"
        diverged = (entry for run, entry, _ in self.used_models() if entry["id"] in run.diverged)
        return next((f"'{entry['name']}' has diverged" for entry in diverged), "")


class BayesEvidence(Evidence):
    """Gives the Bayes estimator's curves in place of the models'; NaN where none is stored."""

    def curve(self, figure: str, **where: object) -> np.ndarray:
        if "predictor" in where:
            return super().curve(figure, **where)
        run = self.runs[figure]
        rows = self._picked(figure, run.risks, where)
        model = rows.iloc[0]
        probe = "per_layer" if model.get("task.only_layer", 0) > 0 else model["probe"]
        # On an MLP, the stored estimator reads steps that ICL does not have.
        sees_less = model["mode"] == "icl" and model["task.kind"] != "deep_linear"
        task = next(t["baselines"] for t in run.request.trials if t["id"] == model["trial"])
        if not (sees_less and probe == "composed"):
            with contextlib.suppress(Mismatch):
                limit = {"predictor": "bayes", "probe": probe, "layer": model["layer"]}
                return super().curve(figure, trial=task, **limit)
        return np.full((REPLICATES + 1, rows["n"].nunique()), np.nan)

    def one_shot_history(self, figure: str, **where: object) -> tuple[np.ndarray, np.ndarray]:
        raise Mismatch("the Bayes estimator is not trained")
