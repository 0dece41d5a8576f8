"""The keys that a sweep may set, and how each one's values are read."""

from collections.abc import Iterator
from typing import Any

from cotsweep.errors import ConfigError, suggestion
from cotsweep.spec import SIZES, TASKS, Eval, History, Model, Section, Train, read_mode
from cotsweep.sweep.document import Node, Place

SECTIONS: dict[str, type[Section]] = {s.prefix: s for s in (Model, Train, Eval, History)}
SIZE_KEYS = ("model.layers", "model.heads", "model.width")
SPECIAL = ("mode", "seed", "task.kind", "model.size")


def _owners(key: str) -> list[type[Section]]:
    prefix, _, name = key.partition(".")
    sections = list(TASKS.values()) if prefix == "task" else [SECTIONS.get(prefix)]
    return [section for section in sections if section and name in section.fields()]


def known_keys() -> list[str]:
    sections = [*TASKS.values(), *SECTIONS.values()]
    fields = (f"{section.prefix}.{name}" for section in sections for name in section.fields())
    return list(dict.fromkeys([*SPECIAL, *fields]))


def check_key(key: str, place: Place) -> str:
    key = "seed" if key == "seeds" else key
    if key in ("task", *SECTIONS):
        example = next(known for known in known_keys() if known.startswith(f"{key}."))
        place.refuse(f"'{key}' is a section; name one of its fields, such as '{example}'")
    if key not in SPECIAL and not _owners(key):
        endings = [known for known in known_keys() if known.endswith(f".{key}")]
        hint = f"did you mean '{endings[0]}'?" if endings else suggestion(key, known_keys())
        place.refuse(f"unknown key '{key}': {hint}")
    return key


def takes_list(key: str) -> bool:
    name = key.partition(".")[2]
    return any(isinstance(owner.fields()[name][1].default, tuple) for owner in _owners(key))


def flatten(node: Node, what: str, prefix: str = "") -> Iterator[tuple[tuple[str, ...], Node]]:
    """Nested and dotted keys alike. Keys joined by commas come as one tuple."""
    for written, child in node.mapping(what).items():
        keys = tuple(prefix + part.strip() for part in written.split(","))
        if isinstance(child.value, dict) and len(keys) == 1:
            if keys[0] in known_keys():
                child.place.refuse(f"{keys[0]} takes a value, not a mapping")
            yield from flatten(child, what, f"{keys[0]}.")
        else:
            yield tuple(check_key(key, child.place) for key in keys), child


def _read_word(key: str, text: str, words: list[str]) -> str:
    word = text.strip() if text.strip() in words else text.strip().lower().replace("-", "_")
    if word not in words:
        raise ConfigError(f"{key} cannot be '{text}': {suggestion(word, words)}")
    return word


def _read(key: str, raw: Any) -> Any:
    if key == "mode":
        return read_mode(raw)
    if key == "seed":
        return Eval.read("seed", raw, key="seed")
    if key == "task.kind":
        return _read_word(key, raw, list(TASKS))
    if key == "model.size":
        if raw.count("/") == 2:
            return tuple(map(_read, SIZE_KEYS, raw.split("/")))
        return SIZES[_read_word(key, raw, list(SIZES))]
    # Tasks share field names. The task that a trial ends up with checks the value again.
    *others, last = _owners(key)
    name = key.partition(".")[2]
    for owner in others:
        try:
            return owner.read(name, raw)
        except ConfigError:
            continue
    return last.read(name, raw)


def read(key: str, node: Node) -> Any:
    raw = [item.text(key) for item in node.items()] if takes_list(key) else node.text(key)
    try:
        return _read(key, raw)
    except ConfigError as error:
        node.place.refuse(str(error))
