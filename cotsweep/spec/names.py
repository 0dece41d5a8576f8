"""Names for people: only the fields that vary among a set of trials."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from cotsweep.spec.tasks import Task
from cotsweep.spec.trial import Trial

SHAPE = ("model.layers", "model.heads", "model.width")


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


def _varying(trials: Sequence[Trial], prefix: str) -> list[str]:
    configs = [section.config for section in {getattr(trial, prefix) for trial in trials}]
    names = sorted({name for config in configs for name in config})
    return [name for name in names if len({c[name] for c in configs if name in c}) > 1]


def trial_names(trials: Sequence[Trial]) -> list[str]:
    varying = {prefix: _varying(trials, prefix) for prefix in ("task", "model", "train")}
    if len({"layers", "heads", "width"} & {*varying["model"]}) > 1:
        varying["model"] = ["size", *(n for n in varying["model"] if f"model.{n}" not in SHAPE)]
    seeds_vary = len({trial.seed for trial in trials}) > 1
    fields = [(prefix, name) for prefix, names in varying.items() for name in names]
    # The commonest value goes unsaid where many fields vary, as across the whole paper.
    usual = {}
    if len(fields) > 3:
        for prefix, name in fields:
            values = Counter(getattr(getattr(trial, prefix), name, None) for trial in trials)
            value, count = values.most_common(1)[0]
            usual[prefix, name] = value if count > len(trials) / 2 else None

    def name_of(trial: Trial) -> str:
        parts = [trial.mode]
        for prefix, name in fields:
            value = getattr(getattr(trial, prefix), name, None)
            if value is not None and value != usual.get((prefix, name)):
                parts.append(value if name == "kind" else f"{name}={value_text(value)}")
        return " ".join(parts + [f"seed={trial.seed}"] * seeds_vary)

    return [name_of(trial) for trial in trials]


def task_names(tasks: Sequence[Task]) -> list[str]:
    return [name.partition(" ")[2] for name in trial_names([Trial(task=task) for task in tasks])]
