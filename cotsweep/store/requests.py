"""The record of what each sweep asked for, through which figures select their trials."""

import dataclasses
import re
import shlex
from dataclasses import dataclass
from typing import Any

from cotsweep.config.section import digest
from cotsweep.config.settings import AS_WRITTEN
from cotsweep.store import layout


@dataclass(frozen=True)
class Request:
    sweep: str
    source: str
    scale: str
    overrides: list[str]
    figure: str | None
    time: float
    # For each trial: its id, name, evaluations' ids, and its task's baseline id.
    trials: list[dict[str, Any]]

    @classmethod
    def parse(cls, path: str, content: bytes) -> "Request":
        """Reads a record's file, leaving out the fields of later versions."""
        note: dict[str, Any] = {"figure": None} | layout.parse_note(path, content)
        known = {field.name for field in dataclasses.fields(cls)}
        request = cls(**{name: value for name, value in note.items() if name in known})
        for trial in request.trials:
            if not (isinstance(trial, dict) and {"id", "name", "evals", "baselines"} <= {*trial}):
                raise layout.Damaged("one of its trials lacks a field")
        if path != f"requests/{request.slug}.json":
            raise layout.Foreign  # a copy, such as sync tools make
        return request

    @property
    def slug(self) -> str:
        """A file name. Where it cannot spell the request out, a hash keeps it apart from others."""
        label = self.sweep if self.scale == AS_WRITTEN else f"{self.sweep}-{self.scale}"
        safe = re.sub(r"[^\w-]+", "_", label, flags=re.ASCII).strip("_-")[:80] or "sweep"
        if safe == label and not self.overrides:
            return safe
        return f"{safe}-{digest([self.sweep, self.scale, self.overrides])[:6]}"

    def command(self, results: str = "results") -> str:
        scale = [] if self.scale == AS_WRITTEN else ["--scale", self.scale]
        overrides = [word for setting in self.overrides for word in ("--set", setting)]
        folder = [] if results == "results" else ["--results", results]
        return shlex.join(["cotsweep", "run", self.source, *scale, *overrides, *folder])

    @property
    def stamp(self) -> str:
        """What every figure and report says about its scale."""
        scale = "run as written" if self.scale == AS_WRITTEN else f"{self.scale} scale"
        meaning = " (a test run: these numbers mean nothing)" if self.scale == "smoke" else ""
        return scale + meaning + "".join(f", {setting}" for setting in self.overrides)

    def wanted(self, baselines: bool = True) -> list[tuple[str, str]]:
        """Pairs of a trial or a task's baselines, and an evaluation."""
        owners = ("id", "baselines") if baselines else ("id",)
        pairs = ((t[owner], e) for owner in owners for t in self.trials for e in t["evals"])
        return list(dict.fromkeys(pairs))

    @property
    def models(self) -> list[dict[str, Any]]:
        """Its trials, less the entries that ask for a task's baselines alone."""
        return [trial for trial in self.trials if trial["id"] != trial["baselines"]]
