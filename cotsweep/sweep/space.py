"""A sweep file's `search` block: its space, its metric and its options."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from cotsweep.config.section import Section, digest, setting
from cotsweep.errors import ConfigError, suggestion
from cotsweep.sweep.document import Node
from cotsweep.sweep.keys import ConfigSchema

DISTRIBUTIONS = ("choice", "uniform", "loguniform", "randint", "lograndint")
SEARCH_KEYS = ("space", "num_samples", "search_alg", "scheduler", "metric", "confirm", "seed")
SEARCHABLE = ("model.", "backbone.", "train.")
DIGITS = 3  # that a sampled number keeps, so that a person can copy it

S = TypeVar("S", bound=Section)


@dataclass(frozen=True)
class Domain:
    """One of Tune's sample spaces. As there, a whole number stays below the upper bound."""

    distribution: str
    arguments: tuple[Any, ...]

    def quantile(self, share: float) -> Any:
        """The value that a uniform `share` in [0, 1) stands for."""
        if self.distribution == "choice":
            return self.arguments[int(share * len(self.arguments))]
        low, high = self.arguments
        is_log = self.distribution.startswith("log")
        return self.tidy(low * (high / low) ** share if is_log else low + (high - low) * share)

    def tidy(self, value: float) -> float:
        low, high = self.arguments
        if self.distribution.endswith("int"):
            return int(min(math.floor(value), high - 1))
        scale = value if self.distribution.startswith("log") else high - low
        return float(min(max(round(value, DIGITS - 1 - math.floor(math.log10(scale))), low), high))


@dataclass(frozen=True, kw_only=True)
class Metric(Section):
    """The mean of one curve's risk over a range of n. Lower is better."""

    prefix = "search.metric"

    probe: str = "composed"
    layer: int = setting(0, low=0)  # 0 is the mean over the probe's layers
    first: int = setting(1, low=0)
    last: int = setting(-1, low=-1)  # -1 is the evaluation's largest n

    def settle(self) -> None:
        if 0 <= self.last < self.first:
            self.refuse("search.metric.last must not be below search.metric.first", "last")

    @property
    def name(self) -> str:
        curve = "" if self.probe == "composed" else f"{self.probe}_"
        curve += f"layer_{self.layer}_" if self.layer else ""
        if self.first == self.last:
            return f"{curve}risk_at_{self.last}"
        whole = (self.first, self.last) == (1, -1)
        span = "" if whole else f"_{self.first}_to_{self.last if self.last >= 0 else 'N'}"
        return f"{curve}mean_risk{span}"


@dataclass(frozen=True, kw_only=True)
class Asha(Section):
    """`docs/search.md` has the measurements behind the defaults."""

    prefix = "search.scheduler"

    grace_period: float = setting(
        0.25, low=0.001, high=0.999
    )  # the first rung, as a share of steps
    reduction_factor: float = setting(4.0, low=1.1)
    margin: float = setting(0.03, low=0)  # a score within this share of the rung's best goes on

    @property
    def rungs(self) -> list[float]:
        """The shares of training at which a trial may be stopped."""
        count = math.ceil(math.log(1 / self.grace_period, self.reduction_factor) - 1e-9)
        return [self.grace_period * self.reduction_factor**index for index in range(count)]


@dataclass(frozen=True, kw_only=True)
class Options(Section):
    prefix = "search"

    num_samples: int = setting(10, low=1, high=10_000)  # for each cell
    search_alg: Literal["random", "optuna"] = "random"
    confirm: int = setting(0, low=0, high=1000)  # fresh seeds for each winner
    seed: int = setting(0, low=0)  # of the sampling


@dataclass(frozen=True)
class SearchConfig:
    space: Mapping[str, Domain]
    options: Options
    metric: Metric
    scheduler: Asha | None

    def random_values(self, index: int, attempt: int) -> dict[str, Any]:
        """Trial ids depend on these draws, so they come from a hash, which never changes."""
        shares = {
            k: int(digest([self.options.seed, index, attempt, k])[:13], 16) for k in self.space
        }
        return {key: domain.quantile(shares[key] / 16**13) for key, domain in self.space.items()}


def _section(kind: type[S], nodes: Mapping[str, Node]) -> S:
    values = {}
    for name, node in nodes.items():
        if name not in kind.fields():
            node.place.refuse(
                f"unknown key '{kind.prefix}.{name}': {suggestion(name, kind.fields())}"
            )
        try:
            values[name] = kind.read(name, node.text(f"{kind.prefix}.{name}"))
            kind(**values)
        except ConfigError as error:
            node.place.refuse(str(error))
    return kind(**values)


def _domain(key: str, node: Node, keys: ConfigSchema) -> Domain:
    if not key.startswith(SEARCHABLE) or key in ("backbone.kind", "train.examples"):
        node.place.refuse(f"'{key}' changes what is compared, so it belongs under 'grid'")
    if not isinstance(node.value, dict) or len(node.value) != 1:
        node.place.refuse(
            f"'{key}' needs one of {', '.join(DISTRIBUTIONS)}, as in {{choice: [1, 2]}}"
        )
    ((name, listed),) = node.value.items()
    if name not in DISTRIBUTIONS:
        listed.place.refuse(f"unknown distribution '{name}': {suggestion(name, DISTRIBUTIONS)}")
    values = tuple(keys.read(key, item) for item in listed.items())
    if name == "choice":
        if not values:
            listed.place.refuse(f"'{key}' has no values")
        return Domain(name, tuple(dict.fromkeys(values)))
    if len(values) != 2 or type(values[0]) is not (int if name.endswith("int") else float):
        listed.place.refuse(
            f"{name} takes [low, high]: uniform and loguniform suit fractions, randint and "
            "lograndint whole numbers, and choice any field"
        )
    if values[0] >= values[1] or (name.startswith("log") and values[0] <= 0):
        listed.place.refuse(f"{name} needs low < high, and on a log scale 0 < low")
    return Domain(name, values)


def _space(node: Node, keys: ConfigSchema, prefix: str = "") -> dict[str, Domain]:
    space: dict[str, Domain] = {}
    for written, child in node.mapping("'space'").items():
        if not prefix and written in ("model", "backbone", "train", "task", "eval"):
            found = _space(child, keys, f"{written}.")
        else:
            key = keys.check(prefix + written, child.place)
            found = {key: _domain(key, child, keys)}
        if twice := found.keys() & space.keys():
            child.place.refuse(f"'{min(twice)}' is given twice")
        space |= found
    return space


def _metric(node: Node | None) -> Metric:
    if node is None or node.value == "mean_risk":
        return Metric()
    if isinstance(node.value, dict):
        return _section(Metric, dict(sorted(node.value.items())))
    if match := re.fullmatch(r"risk_at_(\d+)", node.text("metric")):
        return Metric(first=int(match[1]), last=int(match[1]))
    node.place.refuse(
        f"metric cannot be '{node.value}': write mean_risk, risk_at_40 or the like, or give "
        + ", ".join(Metric.fields())
    )


def _scheduler(node: Node | None) -> Asha | None:
    if node is not None and isinstance(node.value, dict):
        return _section(Asha, node.value)
    word = "none" if node is None or node.value is None else node.text("scheduler").lower()
    if node is not None and word not in ("asha", "none"):
        node.place.refuse(f"scheduler cannot be '{word}': {suggestion(word, ['asha', 'none'])}")
    return Asha() if word == "asha" else None


def read_search(nodes: Mapping[str, Node], keys: ConfigSchema) -> SearchConfig:
    """Reads the keys of `search`, as a file and its includes and `--set` options leave them."""
    for key, node in nodes.items():
        if key not in SEARCH_KEYS:
            node.place.refuse(f"unknown key 'search.{key}': {suggestion(key, SEARCH_KEYS)}")
    if not (space := _space(nodes["space"], keys) if "space" in nodes else {}):
        next(iter(nodes.values())).place.refuse("a search needs a 'space' with at least one field")
    options = _section(Options, {key: nodes[key] for key in Options.fields() if key in nodes})
    return SearchConfig(
        space, options, _metric(nodes.get("metric")), _scheduler(nodes.get("scheduler"))
    )
