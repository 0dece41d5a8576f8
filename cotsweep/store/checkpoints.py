"""A trial's checkpoints: written once, named by step and attempt, and never locked."""

import re
import time
import uuid
from typing import NamedTuple

from cotsweep.store.files import Files

KEPT = "-kept"  # in the name, so that it binds workers which were not asked to keep that step
NAME = re.compile(rf"(\d+)-[0-9a-f]+({KEPT})?\.pt")


def is_kept(name: str) -> bool:
    """Whether a checkpoint stays when later ones are saved."""
    return name.endswith(f"{KEPT}.pt")


class Saved(NamedTuple):
    step: int
    name: str


class Checkpoints:
    def __init__(self, files: Files, trial: str) -> None:
        self.files, self.folder = files, f"checkpoints/{trial}"

    def newest_first(self) -> list[Saved]:
        """Of two at one step, the first written comes first, so that rival workers agree."""
        matches = filter(None, map(NAME.fullmatch, self.files.names_in(self.folder)))
        found = [Saved(int(match[1]), f"{self.folder}/{match[0]}") for match in matches]
        return sorted(found, key=lambda saved: (-saved.step, saved.name))

    def save(self, step: int, content: bytes, keep: bool = False) -> Saved:
        attempt = f"{time.time_ns() // 1000:014x}{uuid.uuid4().hex[:6]}"
        saved = Saved(step, f"{self.folder}/{step:09d}-{attempt}{KEPT if keep else ''}.pt")
        self.files.write(saved.name, content)
        return saved

    def prune_below(self, step: int) -> None:
        for saved in self.newest_first():
            if saved.step < step and not is_kept(saved.name):
                self.files.delete(saved.name)
