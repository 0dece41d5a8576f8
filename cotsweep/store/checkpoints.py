"""A trial's checkpoints: written once, named by step and attempt, and never locked."""

import re
import time
import uuid
from typing import NamedTuple

from cotsweep.store.files import Files

NAME = re.compile(r"(\d+)-[0-9a-f]+\.pt")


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

    def save(self, step: int, content: bytes) -> Saved:
        attempt = f"{time.time_ns() // 1000:014x}{uuid.uuid4().hex[:6]}"
        saved = Saved(step, f"{self.folder}/{step:09d}-{attempt}.pt")
        self.files.write(saved.name, content)
        return saved

    def prune_below(self, step: int) -> None:
        for saved in self.newest_first():
            if saved.step < step:
                self.files.delete(saved.name)
