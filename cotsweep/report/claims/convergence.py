"""The signs that a claim's models need more training, and their twins of half the length."""

import dataclasses
import json

import pandas as pd

from cotsweep.config.section import digest
from cotsweep.config.settings import TrainConfig
from cotsweep.errors import ConfigError
from cotsweep.report.claims.evidence import Evidence
from cotsweep.report.selection import Selection
from cotsweep.store.frames import ADDED_FIELDS
from cotsweep.sweep.names import flat_config
from cotsweep.training.schedule import stretched

LEARNED = 0.75  # of the plateau's risk, which a curve must end below
READS_STEPS = 1.25  # the least that the blind probe multiplies such a model's mean risk by


def _plateau(run: Selection, task: str, rows: pd.DataFrame) -> float:
    """The lowest risk of any layer with no examples. Models get that far without learning."""
    limit = run.risks[run.risks["trial"] == task]
    limit = limit[(limit["predictor"] == "bayes") & (limit["n"] == 0)]
    return float((limit if len(limit) else rows[rows["n"] == 0])["risk"].min())


def stalled(evidence: Evidence) -> str:
    """Names a model that is on its plateau, or that ignores its steps; empty if none does."""
    for run, entry, rows in evidence.used_models():
        plateau = _plateau(run, entry["baselines"], rows)
        own = rows[rows["probe"].isin(["composed", "per_layer"])]
        if rows["task.kind"].iloc[0] == "deep_linear" and rows["mode"].iloc[0] != "icl":
            # Its steps are learned from one example. Later, least squares would hide a plateau.
            own = own[own["n"] <= 1]
        for (probe, layer), curve in own.groupby(["probe", "layer"]):
            if curve["risk"].iloc[-1] > LEARNED * plateau:
                part = f"layer {layer} of " if probe == "per_layer" else ""
                return f"{part}'{entry['name']}' has not learned: it is still on its plateau"
        means = rows[rows["n"] > 0].groupby("probe")["risk"].mean()
        if "blind" in means and means["blind"] < READS_STEPS * means["composed"]:
            return (
                f"'{entry['name']}' does not read its steps: its mean risk is "
                f"{means['composed']:.3f}, and {means['blind']:.3f} with another function's"
            )
    return ""


def lacks_blind(evidence: Evidence) -> bool:
    models = (rows for _, _, rows in evidence.used_models())
    return any(
        rows["mode"].iloc[0] == "cot_i" and "blind" not in {*rows["probe"]} for rows in models
    )


def _key(config: str, factor: float = 1) -> str | None:
    """What two stored configs share if they are one model's; None for a later version's."""
    nested = json.loads(config)
    try:
        nested["train"] = stretched(TrainConfig.stored(nested["train"]), factor).config
    except ConfigError:
        return None
    return digest(ADDED_FIELDS | flat_config(nested))


def halved(run: Selection) -> Selection | None:
    """The same sweep with each model trained half as long; None unless all of it is stored.

    Twins are found by their configs, so that no user's code is needed, nor a record of their run.
    """
    rows = run.store.read_table("trials").to_pydict()
    configs = dict(zip(rows["trial"], rows["config"], strict=True))
    by_key = {key: trial for trial, config in configs.items() if (key := _key(config))}
    twins = [t | {"id": by_key.get(_key(configs[t["id"]], 0.5) or "")} for t in run.request.models]
    if not twins or not all(twin["id"] for twin in twins):
        return None
    shorter = Selection(run.store, dataclasses.replace(run.request, trials=twins))
    return None if shorter.is_partial else shorter
