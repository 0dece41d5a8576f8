"""The keys that a sweep may set, and how each one's values are read."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from cotsweep.config.registry import DEFAULT_KINDS, Registry, built_in
from cotsweep.config.section import Section
from cotsweep.config.settings import (
    DERIVED_KEYS,
    SIZES,
    TESTED_TASK,
    EvalConfig,
    HistoryConfig,
    ModelConfig,
    TrainConfig,
)
from cotsweep.config.source import Source
from cotsweep.errors import ConfigError, suggestion
from cotsweep.models.trial import read_mode
from cotsweep.sweep.document import Node, Place
from cotsweep.sweep.names import SHAPE

SECTIONS: dict[str, type[Section]] = {
    s.prefix: s for s in (ModelConfig, TrainConfig, EvalConfig, HistoryConfig)
}
SPECIAL = ("mode", "seed", "task.kind", "backbone.kind", "model.size")


def _of_task(key: str) -> str:
    """`eval.task.k` is read as `task.k` is."""
    return key.removeprefix("eval.") if key.startswith(TESTED_TASK) else key


def _read_word(key: str, text: str, words: list[str]) -> str:
    word = text.strip() if text.strip() in words else text.strip().lower().replace("-", "_")
    if word not in words:
        raise ConfigError(f"{key} cannot be '{text}': {suggestion(word, words)}")
    return word


@dataclass(frozen=True)
class ConfigSchema:
    """The built-in keys, and those of the tasks and backbones that a sweep's `code` defines."""

    kinds: Registry = field(default_factory=built_in)

    def extended(self, more: Registry, place: Place) -> "ConfigSchema":
        kinds = {prefix: dict(parts) for prefix, parts in self.kinds.items()}
        for part in (part for parts in more.values() for part in parts.values() if part.source):
            known = kinds[part.prefix].get(part.kind, part)
            if known is not part and known.source:
                place.refuse(f"two files define the {part.prefix} '{part.kind}'; rename one")
            kinds[part.prefix][part.kind] = part
        return ConfigSchema(kinds)

    def _sections(self) -> list[type[Section]]:
        return [*(s for p in DEFAULT_KINDS for s in self.kinds[p].values()), *SECTIONS.values()]

    @property
    def measuring_code(self) -> tuple[Source, ...]:
        """The user's files that define probes, baselines or metrics."""
        parts = (part for p in self.kinds.keys() - DEFAULT_KINDS for part in self.kinds[p].values())
        return tuple(sorted({p.source for p in parts if p.source}, key=lambda source: source.hash))

    def _owners(self, key: str) -> list[type[Section]]:
        prefix, _, name = _of_task(key).partition(".")
        return [s for s in self._sections() if s.prefix == prefix and name in s.fields()]

    def known(self) -> list[str]:
        fields = (f"{s.prefix}.{name}" for s in self._sections() for name in s.fields())
        return [key for key in dict.fromkeys([*SPECIAL, *fields]) if key not in DERIVED_KEYS]

    def _is_known(self, key: str) -> bool:
        return _of_task(key) in self.known() and key != f"{TESTED_TASK}kind"

    def check(self, key: str, place: Place) -> str:
        key = "seed" if key == "seeds" else key
        if key in (*DEFAULT_KINDS, *SECTIONS):
            example = next(known for known in self.known() if known.startswith(f"{key}."))
            place.refuse(f"'{key}' is a section; name one of its fields, such as '{example}'")
        if key in (TESTED_TASK[:-1], f"{TESTED_TASK}kind"):
            place.refuse(f"an evaluation may change fields of the task, such as '{TESTED_TASK}k'")
        if not self._is_known(key):
            endings = [known for known in self.known() if known.endswith(f".{key}")]
            hint = f"did you mean '{endings[0]}'?" if endings else suggestion(key, self.known())
            place.refuse(f"unknown key '{key}': {hint}")
        return key

    def takes_list(self, key: str) -> bool:
        name = key.rpartition(".")[2]
        return any(isinstance(s.fields()[name][1].default, tuple) for s in self._owners(key))

    def flatten(
        self, node: Node, what: str, prefix: str = ""
    ) -> Iterator[tuple[tuple[str, ...], Node]]:
        """Nested and dotted keys alike. Keys joined by commas come as one tuple."""
        for written, child in node.mapping(what).items():
            keys = tuple(prefix + part.strip() for part in written.split(","))
            if isinstance(child.value, dict) and len(keys) == 1:
                if self._is_known(keys[0]):
                    child.place.refuse(f"{keys[0]} takes a value, not a mapping")
                yield from self.flatten(child, what, f"{keys[0]}.")
            else:
                yield tuple(self.check(key, child.place) for key in keys), child

    def _read(self, key: str, raw: Any) -> Any:
        prefix, _, name = _of_task(key).partition(".")
        if key == "mode":
            return read_mode(raw)
        if key == "seed":
            return EvalConfig.read("seed", raw, key="seed")
        if name == "kind":
            return _read_word(key, raw, list(self.kinds[prefix]))
        if key == "model.size":
            if raw.count("/") == 2:
                return tuple(map(self._read, SHAPE, raw.split("/")))
            return SIZES[_read_word(key, raw, list(SIZES))]
        # Tasks share field names. The task that a trial ends up with checks the value again.
        *others, last = self._owners(key)
        for owner in others:
            try:
                return owner.read(name, raw)
            except ConfigError:
                continue
        return last.read(name, raw, key)

    def read(self, key: str, node: Node) -> Any:
        raw = [item.text(key) for item in node.items()] if self.takes_list(key) else node.text(key)
        try:
            return self._read(key, raw)
        except ConfigError as error:
            node.place.refuse(str(error))


Vocabulary = ConfigSchema  # its name in earlier releases
