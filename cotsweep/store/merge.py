"""Merges one results folder into another. The source is only read."""

import dataclasses
import json
from collections.abc import Iterable
from dataclasses import dataclass, field

from cotsweep.store import health, layout, origins
from cotsweep.store.checkpoints import is_kept
from cotsweep.store.folder import Store
from cotsweep.store.health import Fault
from cotsweep.store.inventory import Inventory, folder_of, newest_first, step_of
from cotsweep.store.requests import Origin, Request
from cotsweep.store.running import running

ROWS = ("blocks", "risks", "history", "attention", "readouts")


@dataclass
class Merged:
    copied: dict[str, int] = field(default_factory=dict)  # each file's size
    skipped: list[Fault] = field(default_factory=list)  # the source's bad files
    kept: list[str] = field(default_factory=list)  # trials whose other training has more to offer
    renamed: list[Request] = field(default_factory=list)  # records whose name was taken


class _Merger:
    def __init__(self, source: Store, target: Store, checkpoints: bool) -> None:
        self.source, self.target, self.checkpoints = source, target, checkpoints
        self.theirs, self.mine = Inventory(source), Inventory(target)
        self.running = running(target)
        faults = health.faults(target, None if checkpoints else self.theirs.owners)
        self.sound = {*self.mine.sizes} - {fault.path for fault in faults}
        self.merged = Merged(skipped=[Fault(path, "foreign") for path in self.theirs.foreign])

    def fetch(self, path: str) -> bytes | None:
        """A file of the source, if it is sound."""
        try:
            content = self.source.files.read(path)
        except FileNotFoundError:
            return None  # a worker has just removed it
        if fault := health.examine(path, content)[0]:
            self.merged.skipped.append(fault)
        return None if fault else content

    def write(self, path: str, content: bytes) -> None:
        self.target.files.write(path, content)
        self.merged.copied[path] = len(content)

    def copy(self, path: str) -> bool:
        if content := self.fetch(path):
            self.write(path, content)
        return bool(content)

    def update(self, path: str) -> None:
        if path not in self.sound or self.source.files.read(path) != self.target.files.read(path):
            self.copy(path)

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.target.files.delete(path)
            self.sound.discard(path)

    def lacking(self, owner: str, *folders: str) -> list[str]:
        """What the source has and the target lacks, in the order of `folders`."""
        found = [p for name in folders for p in self.theirs.of(owner, name) if p not in self.sound]
        evaluated = {*self.theirs.of(owner, "risks"), *self.mine.of(owner, "risks")}
        return [p for p in found if folder_of(p) != "blocks" or f"risks{p[6:]}" in evaluated]

    def my_step(self, trial: str) -> int:
        saved = self.mine.of(trial, "checkpoints")
        return max((step_of(path) for path in saved if path in self.sound), default=-1)

    def copy_checkpoint(self, trial: str, least: int) -> None:
        """The newest sound one from step `least` on and the kept ones, in place of the target's."""
        if not self.checkpoints or self.my_step(trial) >= least:
            return
        theirs = newest_first(self.theirs.of(trial, "checkpoints"))
        for path in theirs:
            if step_of(path) >= least and (content := self.fetch(path)):
                staying = {path, *filter(is_kept, theirs)}
                for kept in newest_first(staying - {path} - self.sound)[::-1]:
                    self.copy(kept)
                self.write(path, content)  # last, so that an interrupted pull goes on
                self.delete(p for p in self.mine.of(trial, "checkpoints") if p not in staying)
                for note in self.lacking(trial, "lineages"):
                    self.copy(note)
                return

    def same_training(self, trial: str) -> bool:
        """One id may have other weights on another machine, and then has another history."""
        for path in (f"trials/{trial}.parquet", f"history/{trial}.parquet"):
            if path in self.sound and (content := self.fetch(path)):
                mine = layout.parse_table(path, self.target.files.read(path))
                if mine.equals(layout.parse_table(path, content)):
                    return True
        # A shared final checkpoint: it was pulled while the trial was being evaluated.
        newest = newest_first(self.mine.of(trial, "checkpoints"))[:1]
        return bool(newest) and newest == newest_first(self.theirs.of(trial, "checkpoints"))[:1]

    def finished_trial(self, trial: str) -> None:
        row = f"trials/{trial}.parquet"
        wants_model = self.checkpoints and self.theirs.of(trial, "checkpoints")
        if not (self.lacking(trial, *ROWS, "trials") or (wants_model and self.my_step(trial) < 0)):
            return
        if not (content := self.fetch(row)):
            return
        config = json.loads(layout.parse_table(row, content)["config"][0].as_py())
        steps = config["train"]["steps"]
        if not self.same_training(trial):
            if self.mine.is_finished(trial) or self.my_step(trial) >= steps:
                self.merged.kept.append(trial)
                return
            self.delete(self.mine.of(trial, *ROWS, "checkpoints"))  # a finished one overtakes it
        self.copy_checkpoint(trial, steps)
        for path in self.lacking(trial, *ROWS):
            self.copy(path)
        if row not in self.sound:
            self.write(row, content)
            self.delete(self.mine.of(trial, "failures", "unfinished"))

    def owner(self, owner: str) -> None:
        if owner in self.running:
            return
        if self.theirs.of(owner, "trials"):
            self.finished_trial(owner)
        elif self.theirs.of(owner, "tasks"):  # baselines are the same wherever they are computed
            for path in self.lacking(owner, *ROWS, "tasks"):
                self.copy(path)
        elif not self.mine.is_finished(owner):
            # Its rows stay behind: here they could end up beside another training's weights.
            if not self.mine.of(owner, *ROWS):
                self.copy_checkpoint(owner, self.my_step(owner) + 1)
            for path in self.lacking(owner, "failures", "unfinished"):
                self.copy(path)

    def record(self, theirs: Request, records: list[Request]) -> None:
        """Adds a record to the target and to `records`, unless one there says the same."""
        run = (theirs.sweep, theirs.scale)
        alike = [r for r in records if (r.sweep, r.scale) == run and r.has_set(theirs.overrides)]
        if any(record.asks_same(theirs) for record in alike):
            return
        origin = dataclasses.replace(theirs.origin or Origin(), pulled=True)
        new = dataclasses.replace(theirs, origin=origin, file="")
        for old in alike:  # an earlier pull's record of this file, which has only grown since
            same_file = old.origin and old.origin.pulled and old.origin.place == origin.place
            if same_file and {*old.wanted()} <= {*new.wanted()} and old.searched <= new.searched:
                records.remove(old)
                new = dataclasses.replace(new, overrides=old.overrides, variant=old.variant)
                break
        new = origins.with_free_name(new, [record.slug for record in records])
        self.write(new.path, new.serialise())
        records.append(new)
        if new.slug != theirs.slug:
            self.merged.renamed.append(new)


def merge(source: Store, target: Store, checkpoints: bool = False) -> Merged:
    """Copies what the target lacks or has damaged. It may be interrupted, and run again."""
    incoming, records = source.require().requests(), target.requests()
    merger = _Merger(source, target, checkpoints)
    target.create()
    target.unpack()
    source.each(merger.copy, merger.lacking("", "evals", "code"))
    # Two runs of one search may have drawn or stopped other samples, so each side's stays whole.
    begun = {path.split("/")[1] for path in merger.mine.of("", "searches")}
    is_mirror = all(record.origin and record.origin.pulled for record in records)
    samples = [
        p for p in merger.theirs.of("", "searches") if is_mirror or p.split("/")[1] not in begun
    ]
    source.each(merger.update, samples)
    source.each(merger.owner, sorted(merger.theirs.owners))
    # Verdicts follow the source's only in a folder that has no runs of its own.
    for path in merger.theirs.of("", "claims"):
        if is_mirror or path not in merger.sound:
            merger.update(path)
    for record in incoming:
        merger.record(record, records)
    return merger.merged
