"""Compares `--set` options by what they say, however they are spelled. It runs no user's code."""

from collections.abc import Mapping, Sequence
from decimal import Decimal, InvalidOperation

from cotsweep.config.section import TRUTH
from cotsweep.errors import InputError
from cotsweep.sweep.keys import ConfigSchema
from cotsweep.sweep.names import value_text
from cotsweep.sweep.parse import read_overrides

Given = Sequence[str] | Mapping[str, object]
Setting = tuple[str, object]
# These undo the fields of their section that come before them.
RESETTING = ("task.kind", "task.widths", "backbone.kind")


def as_list(given: Given) -> list[str]:
    """`set=` as the words of `--set` options."""
    if isinstance(given, Mapping):
        return [f"{key}={value_text(value)}" for key, value in given.items()]
    return [given] if isinstance(given, str) else list(given)


def _untyped(text: str) -> object:
    word = text.strip().strip("'\"")
    try:
        return str(Decimal(word).normalize())
    except InvalidOperation:
        return TRUTH.get(word.lower(), word)


def in_order(overrides: Sequence[str]) -> list[Setting]:
    """Each key with its values."""
    settings: list[Setting] = []
    for option in overrides:
        try:
            for axis in read_overrides([option], ConfigSchema()):
                settings += zip(
                    axis.keys, map(frozenset, zip(*axis.rows, strict=True)), strict=True
                )
        except InputError:  # a field of the user's own, whose type only their code knows
            key, _, value = option.partition("=")
            settings.append((key.strip(), tuple(map(_untyped, value.strip(" []").split(",")))))
    return settings


def meaning(overrides: Sequence[str]) -> tuple[Setting, ...]:
    """Equal for options that say the same. Order counts only within a section that is reset."""
    latest: dict[str, object] = {}
    for key, value in in_order(overrides):
        latest.pop(key, None)
        latest[key] = value
    stages: dict[str, int] = {}
    ranks = {}
    for key in latest:
        section = key.partition(".")[0]
        stage = stages.get(section, 0)
        ranks[key] = (section, stage + 1 if key in RESETTING else stage, key)
        if key in RESETTING:
            stages[section] = stage + 2
    return tuple((key, latest[key]) for key in sorted(latest, key=ranks.__getitem__))
