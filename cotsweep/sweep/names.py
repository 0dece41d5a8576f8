"""Names for people: only the fields that vary among a set of trials."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from cotsweep.config.section import Section
from cotsweep.config.settings import ModelConfig, TrainConfig
from cotsweep.models.trial import Trial
from cotsweep.tasks.base import Task

SHAPE = ("model.layers", "model.heads", "model.width")
DERIVED = ("shared_steps", "own_embeddings")  # the mode, task or backbone may have set these
MAX_FIELDS_NAMED = 3


def flat_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """A nested config with dotted keys."""
    flat = {}
    for prefix, values in config.items():
        if isinstance(values, Mapping):
            flat.update({f"{prefix}.{name}": value for name, value in values.items()})
        else:
            flat[prefix] = values
    return flat


def value_text(value: Any) -> str:
    return f"[{','.join(map(str, value))}]" if isinstance(value, tuple | list) else str(value)


def usual_values(columns: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """The values that go unsaid: those of most trials, where too many fields vary to name all."""
    if len(columns) <= MAX_FIELDS_NAMED:
        return {}
    commonest = {key: Counter(values).most_common(1)[0] for key, values in columns.items()}
    return {key: v for key, (v, count) in commonest.items() if count > len(columns[key]) / 2}


def _said(section: Section, name: str) -> Any:
    """A field's value; None where it has no effect, or only follows from the others."""
    value = getattr(section, name)
    is_lookback = isinstance(section, ModelConfig) and name == "lookback"
    follows = is_lookback and value == min(ModelConfig.lookback, section.config["heads"])
    is_unused = isinstance(section, TrainConfig) and name == "fade" and not value  # in other modes
    return None if name in section.inactive_fields or follows or is_unused else value


def _varying(trials: Sequence[Trial], prefix: str) -> list[str]:
    """A field varies if it does so among the sections that it has an effect in."""
    values = defaultdict(set)
    for section in {getattr(trial, prefix) for trial in trials}:
        for name in section.fields().keys() - {*section.inactive_fields, *DERIVED}:
            if (value := _said(section, name)) is not None or name != "fade":
                values[name].add(value)
    return sorted(name for name, found in values.items() if len(found) > 1)


def _labels(trials: Sequence[Trial]) -> list[list[str]]:
    """What tells apart trials of one kind of task and backbone, besides mode and seed."""
    varying = {
        prefix: _varying(trials, prefix) for prefix in ("task", "model", "backbone", "train")
    }
    if len({"layers", "heads", "width"} & {*varying["model"]}) > 1:
        varying["model"] = ["size", *(n for n in varying["model"] if f"model.{n}" not in SHAPE)]
    columns = {
        f"{prefix}.{name}": [_said(getattr(trial, prefix), name) for trial in trials]
        for prefix, names in varying.items()
        for name in names
    }
    usual = usual_values(columns)
    labels: list[list[str]] = [[] for _ in trials]
    for key, values in columns.items():
        for words, value in zip(labels, values, strict=True):
            if value not in (None, usual.get(key)):
                words.append(f"{key.partition('.')[2]}={value_text(value)}")
    return labels


def trial_names(trials: Sequence[Trial]) -> list[str]:
    families: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, trial in enumerate(trials):
        families[trial.task.kind, trial.backbone.kind].append(index)
    kinds_vary = [len(set(kinds)) > 1 for kinds in zip(*families, strict=True)]
    seeds_vary = len({trial.seed for trial in trials}) > 1
    names = [""] * len(trials)
    for family, indices in families.items():
        kinds = [
            k for k, varies in zip(family, kinds_vary, strict=True) if varies and k != "relu_mlp"
        ]
        members = [trials[index] for index in indices]
        by_mode = defaultdict(set)
        for trial in members:
            by_mode[trial.mode, trial.task].add(trial.model.shared_steps)
        for index, trial, labels in zip(indices, members, _labels(members), strict=True):
            apart = not trial.model.shared_steps and len(by_mode[trial.mode, trial.task]) > 1
            extra = [
                "shared_steps=False" if apart else "",
                f"seed={trial.seed}" if seeds_vary else "",
            ]
            names[index] = " ".join(filter(None, [trial.mode, *kinds, *labels, *extra]))
    return names


def task_names(tasks: Sequence[Task]) -> list[str]:
    model, train = ModelConfig(), TrainConfig()
    trials = [Trial(mode="icl", task=task, model=model, train=train) for task in tasks]
    return [name.partition(" ")[2] for name in trial_names(trials)]
