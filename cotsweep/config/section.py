"""The base of every part of a config: typed, bounded, frozen, and named by a hash."""

import dataclasses
import functools
import hashlib
import json
import math
import re
import typing
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, ClassVar, Literal, Self

from cotsweep.errors import ConfigError, suggestion

TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


COMMA_HINT = " (a fraction takes a decimal point; several values go under 'grid', as in [4, 8])"


def setting(
    default: Any, *, low: float | None = None, high: float | None = None, added: bool = False
) -> Any:
    """A field with inclusive bounds.

    Mark a field `added` when it joins a released section: ids leave it out while it holds its
    default, which must then mean the earlier behaviour for ever.
    """
    return dataclasses.field(default=default, metadata={"low": low, "high": high, "added": added})


def digest(content: object) -> str:
    """The scheme of every id. It must never change."""
    text = json.dumps(content, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def read_value(kind: Any, raw: Any) -> Any:
    """Text or a Python value as `kind`; raises ValueError with what was expected."""
    if type(raw) is kind and (kind is not float or (raw and math.isfinite(raw))):
        return raw
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    is_list = isinstance(raw, list | tuple)
    if origin is tuple:
        return tuple(read_value(options[0], item) for item in (raw if is_list else [raw]))
    if is_list:
        raise ValueError("takes one value, not a list")
    text = str(raw).strip()
    if origin is Literal:
        word = text.lower().replace("-", "_")
        if word not in options:
            raise ValueError(f"cannot be '{text}': {suggestion(word, options)}")
        return word
    if kind is bool:
        if text.lower() not in TRUTH:
            raise ValueError(f"must be true or false, not '{text}'")
        return TRUTH[text.lower()]
    return _read_number(kind, text) if kind in (int, float) else text


def _read_number(kind: type, text: str) -> int | float:
    try:
        number = Decimal(text)
    except InvalidOperation:
        hint = COMMA_HINT if re.search(r"\d,\d", text) else ""
        raise ValueError(f"must be a number, not '{text}'{hint}") from None
    if not number.is_finite() or not math.isfinite(number):
        raise ValueError(f"must be a finite number, not '{text}'")
    if kind is float:
        return float(number) + 0.0  # turns -0.0 into 0.0
    if number != number.to_integral_value() or abs(number) >= 2**63:
        raise ValueError(f"must be a whole number below 2^63, not '{text}'")
    return int(number)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Section:
    """Reads its values by type, checks their bounds, then calls `settle`."""

    prefix: ClassVar[str]
    checks_defaults: ClassVar[bool] = False  # skipping good ones makes a large plan faster
    inactive_fields: ClassVar[tuple[str, ...]] = ()  # an instance's fields that have no effect

    def __post_init__(self) -> None:
        for name, (_, field) in self.fields().items():
            if (value := getattr(self, name)) is not field.default or self.checks_defaults:
                self.assign(**{name: self.read(name, value)})
        self.settle()

    def settle(self) -> None:
        """Refuses impossible combinations, and gives equal meanings one spelling."""

    @classmethod
    @functools.cache
    def fields(cls) -> dict[str, tuple[Any, dataclasses.Field[Any]]]:
        types = typing.get_type_hints(cls)
        return {field.name: (types[field.name], field) for field in dataclasses.fields(cls)}

    @classmethod
    def stored(cls, config: Mapping[str, Any]) -> Self:
        """Builds a section from a stored config, which a later version may have written."""
        if unknown := [f"{cls.prefix}.{name}" for name in config if name not in cls.fields()]:
            message = f"this trial was stored with {', '.join(unknown)}; upgrade cotsweep to use it"
            raise ConfigError(message, *unknown)
        return cls(**config)

    @classmethod
    def read(cls, name: str, raw: Any, key: str = "") -> Any:
        kind, field = cls.fields()[name]
        key = key or f"{cls.prefix}.{name}"
        try:
            value = read_value(kind, raw)
        except ValueError as error:
            raise ConfigError(f"{key} {error}", key) from None
        low, high = field.metadata.get("low"), field.metadata.get("high")
        for item in value if isinstance(value, tuple) else [value]:
            if low is not None and item < low:
                raise ConfigError(f"{key} must be at least {low}, not {item}", key)
            if high is not None and item > high:
                raise ConfigError(f"{key} must be at most {high}, not {item}", key)
        return value

    def assign(self, **values: Any) -> None:
        """For `settle` alone: the section is frozen once it is built."""
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def reset(self, *names: str) -> None:
        """For `settle` alone: fields without effect take their defaults, so ids ignore them."""
        self.assign(**{name: self.fields()[name][1].default for name in names})
        self.assign(inactive_fields=(*self.inactive_fields, *names))

    def refuse(self, message: str, *names: str) -> typing.NoReturn:
        raise ConfigError(message, *(f"{self.prefix}.{name}" for name in names))

    @functools.cached_property
    def config(self) -> Mapping[str, Any]:
        return {name: getattr(self, name) for name in self.fields()}

    @functools.cached_property
    def identity(self) -> Mapping[str, Any]:
        """What an id hashes."""
        return {
            name: self.config[name]
            for name, (_, field) in self.fields().items()
            if not (field.metadata.get("added") and self.config[name] == field.default)
        }
