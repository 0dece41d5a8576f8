"""The config columns of a frame of risks: which of them have an effect, and which vary."""

import functools
import re
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from cotsweep.config.registry import built_in
from cotsweep.config.section import Section
from cotsweep.config.settings import EvalConfig, ModelConfig, TrainConfig
from cotsweep.errors import ConfigError
from cotsweep.models.trial import INTERNAL
from cotsweep.sweep.names import SHAPE

# Fields that are other spellings of a key, and so change with it.
TIED = {
    "model.size": SHAPE,
    "task.widths": ("task.k", "task.depth"),
    **dict.fromkeys(SHAPE, ("model.size",)),
}
ECHOES = ("eval.task", "eval.pool", "eval.pool_seed")  # of eval.task.k and the like, and of train's
# Fields that cotsweep may set by itself, and the sections that it goes by.
SET_BY = {"model.shared_steps": ("mode", "task"), "train.own_embeddings": ("backbone",)}


def config_columns(frame: pd.DataFrame) -> list[str]:
    """The mode and the dotted fields, without the seed and what only repeats or describes them."""
    dotted = (name for name in frame if name == "mode" or "." in name)
    return [
        name for name in dotted if not name.endswith((".code", ".hooks")) and name not in ECHOES
    ]


def varying(frame: pd.DataFrame) -> list[str]:
    """The config columns that take several values, seeds aside."""
    configs = frame.drop_duplicates(["trial", "eval"])
    found = [name for name in config_columns(frame) if configs[name].nunique() > 1]
    shape = [name for name in found if name in SHAPE]
    return [name for name in found if name not in (shape if len(shape) > 1 else ["model.size"])]


def plain_number(value: object) -> object:
    """Undoes what a column with gaps does to whole numbers."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def group_keys(frame: pd.DataFrame, columns: Iterable[str]) -> list[np.ndarray]:
    """For `groupby`, which is unsure of columns that mix tuples and gaps. Gaps come last."""
    return [pd.factorize(frame[c], sort=True, use_na_sentinel=False)[0] for c in columns]


def with_tied(keys: Iterable[str]) -> set[str]:
    return {name for key in keys for name in (key, *TIED.get(key, ()))}


def without_seed(name: str) -> str:
    """A trial's name as the name of its config."""
    return re.sub(r" seed=-?\d+\b", "", name)


@functools.lru_cache(maxsize=4096)
def _inactive_in(section: type[Section], *values: object) -> tuple[str, ...]:
    given = {k: v for k, v in zip(section.fields(), values, strict=True) if not pd.isna(v)}
    try:
        return tuple(f"{section.prefix}.{name}" for name in section(**given).inactive_fields)
    except ConfigError:  # a later version stored it
        return ()


def _inactive(config: Mapping[str, object]) -> set[str]:
    sections: list[type[Section]] = [ModelConfig, TrainConfig, EvalConfig]
    keys: set[str] = set()
    if task := built_in()["task"].get(str(config.get("task.kind"))):
        sections.append(task)
        keys |= set() if task.input_curricula else {"train.grow_dims", "train.grow_rank"}
    if config.get("mode") == "icl":  # no step lies between x and y
        keys |= {"train.noise", "model.shared_steps"}
    if config.get("mode") != INTERNAL:
        keys.add("train.fade")
    if config.get("mode") == "cot_2":
        keys.add("model.shared_steps")
    for section in sections:
        values = (config.get(f"{section.prefix}.{name}") for name in section.fields())
        keys.update(_inactive_in(section, *values))  # type: ignore[arg-type]
    return keys - {"task.widths"}  # when empty it stands for k and depth, which is an effect


def effective(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with a gap wherever a field has no effect, or only follows from others."""
    pairs = frame["trial"] + frame["eval"]
    configs = frame.drop_duplicates(["trial", "eval"])
    inactive = {row["trial"] + row["eval"]: _inactive(row) for row in configs.to_dict("records")}
    frame = frame.copy()
    for key in set().union(*inactive.values()) & {*frame}:
        frame[key] = frame[key].mask(pairs.isin({p for p in inactive if key in inactive[p]}))
    if "model.lookback" in frame:
        usual = frame["model.heads"].clip(upper=ModelConfig.lookback)
        if (frame["model.lookback"].isna() | (frame["model.lookback"] == usual)).all():
            frame["model.lookback"] = float("nan")
    for key in SET_BY.keys() & {*frame}:
        causes = [name for name in config_columns(frame) if name.split(".")[0] in SET_BY[key]]
        if frame.groupby(group_keys(frame, causes))[key].nunique().max() <= 1:
            frame[key] = float("nan")
    return frame
