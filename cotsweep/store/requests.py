"""The record of what each sweep asked for, through which figures select their trials."""

import dataclasses
import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from cotsweep.config.section import digest
from cotsweep.config.settings import AS_WRITTEN
from cotsweep.store import layout
from cotsweep.store.overrides import meaning


@dataclass(frozen=True)
class Origin:
    """Which file a record came from, and what that held. No absolute path is among it."""

    place: str = ""  # a hash of the file's absolute path
    folder: str = ""  # a hash of where the results folder was then
    path: str = ""  # from the results folder, or from ~
    hashes: dict[str, str] = field(default_factory=dict)  # of each file read, by its path from it
    has_scales: bool = False
    pulled: bool = False  # so its paths are somebody else's


def command_line(words: Sequence[str], results: str) -> str:
    """A `cotsweep` command for a shell."""
    folder = [f"--results={results}"] if results.startswith("-") else ["--results", results]
    return shlex.join(["cotsweep", *words, *([] if results == "results" else folder)])


def _known(kind: type, note: dict[str, Any]) -> dict[str, Any]:
    names = {field.name for field in dataclasses.fields(kind)} - {"file", "later"}
    return {name: value for name, value in note.items() if name in names}


@dataclass(frozen=True)
class Request:
    sweep: str
    source: str
    scale: str
    overrides: list[str]
    figure: str | None
    time: float
    # For each trial: its id, name, evaluations' ids, its task's baseline id, and any labels.
    trials: list[dict[str, Any]]
    search: dict[str, Any] | None = None  # its "trials" are further ids that the sweep uses
    origin: Origin | None = None  # the first release stored none
    variant: str = ""  # tells it from a record that had its name first
    scripts: list[str] = field(default_factory=list)  # the names of its own figure and claims
    file: str = field(default="", compare=False)  # how to name the sweep from here; not stored
    later: dict[str, object] = field(default_factory=dict, compare=False)  # later versions' fields

    @classmethod
    def parse(cls, path: str, content: bytes) -> "Request":
        """Reads a record's file. Raises `Damaged` or `Foreign`."""
        note = layout.parse_note(path, content)
        known = _known(cls, {"figure": None} | note)
        if isinstance(origin := known.pop("origin", None), dict):
            known["origin"] = Origin(**_known(Origin, origin))
        request = cls(**known, later={k: v for k, v in note.items() if k not in {*known, "origin"}})
        for trial in request.trials:
            if not (isinstance(trial, dict) and {"id", "name", "evals", "baselines"} <= {*trial}):
                raise layout.Damaged("one of its trials lacks a field")
        if path != request.path:
            raise layout.Foreign  # a copy, such as sync tools make
        return request

    def serialise(self) -> bytes:
        note = _known(Request, vars(self)) | self.later
        return json.dumps(note, indent=1, default=dataclasses.asdict).encode() + b"\n"

    @property
    def slug(self) -> str:
        """A file name. Where it cannot spell the request out, a hash keeps it apart from others."""
        label = self.sweep if self.scale == AS_WRITTEN else f"{self.sweep}-{self.scale}"
        safe = re.sub(r"[^\w-]+", "_", label, flags=re.ASCII).strip("_-")[:80] or "sweep"
        if safe != label or self.overrides:
            safe += f"-{digest([self.sweep, self.scale, self.overrides])[:6]}"
        return f"{safe}-{self.variant}" if self.variant else safe

    @property
    def path(self) -> str:
        return f"requests/{self.slug}.json"

    @property
    def figure_paths(self) -> list[str]:
        names = [self.slug, f"{self.slug}-search"] if self.search else [self.slug]
        return [f"figures/{name}.{suffix}" for name in names for suffix in ("png", "pdf", "csv")]

    def has_set(self, overrides: Sequence[str]) -> bool:
        """Whether it ran with these `--set` options, in any order or spelling."""
        return self.overrides == list(overrides) or meaning(self.overrides) == meaning(overrides)

    def command(self, results: str | None = None, verb: str = "run") -> str:
        """With `results`, it works from here. Without, it names no path of this machine."""
        file = self.source if results is None else self.file or self.source
        words = [verb, f"./{file}" if file.startswith("-") else file]
        if self.scale != AS_WRITTEN or (self.origin and self.origin.has_scales):
            words += ["--scale", self.scale]
        words += [word for setting in self.overrides for word in ("--set", setting)]
        return command_line(words, results or "results")

    @property
    def stamp(self) -> str:
        """What every figure and report says about its scale."""
        scale = "run as written" if self.scale == AS_WRITTEN else f"{self.scale} scale"
        caveat = " (a test run: these numbers mean nothing)" if self.scale == "smoke" else ""
        return scale + caveat + "".join(f", {setting}" for setting in self.overrides)

    @property
    def label(self) -> str:
        """Tells it from every other record of its folder, in a message."""
        pulled = ["pulled"] if self.origin and self.origin.pulled else []
        details = [self.file or self.source, *pulled, self.scale, *self.overrides]
        return f"{self.slug}.json ({', '.join(details)})"

    def wanted(self, baselines: bool = True) -> list[tuple[str, str]]:
        """Pairs of a trial or a task's baselines, and an evaluation."""
        owners = ("id", "baselines") if baselines else ("id",)
        pairs = ((t[owner], e) for owner in owners for t in self.trials for e in t["evals"])
        return list(dict.fromkeys(pairs))

    @property
    def searched(self) -> set[str]:
        return set((self.search or {}).get("trials", ()))

    @property
    def cells(self) -> set[str]:
        """The ids under which its search's samples are stored."""
        return set((self.search or {}).get("cells", ()))

    @property
    def owners(self) -> set[str]:
        """Every trial and baseline id that the sweep uses."""
        return {t[key] for t in self.trials for key in ("id", "baselines")} | self.searched

    def asks_same(self, other: "Request") -> bool:
        return {*self.wanted()} == {*other.wanted()} and self.searched == other.searched

    @property
    def models(self) -> list[dict[str, Any]]:
        """Its trials, less the entries that ask for a task's baselines alone."""
        return [trial for trial in self.trials if trial["id"] != trial["baselines"]]
