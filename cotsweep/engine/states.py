"""How far each job of a results folder has come."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from cotsweep.store import Store, health
from cotsweep.store.running import running

STATES = ("done", "pruned", "diverged", "damaged", "running", "failed", "waiting")


class JobState(NamedTuple):
    state: str
    detail: str = ""


class States:
    """Reads the folder once, for questions about these jobs."""

    def __init__(self, store: Store, jobs: Collection[str]) -> None:
        self.store, self.contents, self.failures = store, store.contents(), store.notes("failures")
        alive = running(store)
        self.running = {job: beat for job, beat in store.notes("running").items() if job in alive}
        self.with_checkpoints = set(store.files.names_in("checkpoints"))
        self.diverged = health.diverged(store, jobs)
        faults = health.faults(store, jobs)
        self.faults = {job: fault for fault in faults for job in (fault.owner, *fault.needed_by)}

    def of(self, job: str, evals: Sequence[str]) -> JobState:
        is_stored = job in self.contents.owners and all(
            self.contents.has(job, evaluation) for evaluation in evals
        )
        if is_stored and job in self.diverged:
            return JobState("diverged", "its risk ended over ten times as high as it began")
        if is_stored and job not in self.faults:
            return JobState("done")
        if beat := self.running.get(job):
            return JobState(
                "running", f"{beat['state']}, {beat['share']:.0%}, step {beat['step']:,}"
            )
        if job in self.failures:
            return JobState("failed", self.failures[job]["cause"])
        if job in self.faults:
            return JobState("damaged", str(self.faults[job]))
        if job in self.contents.owners:
            return JobState("waiting", "trained; an evaluation is missing")
        saved = self.store.checkpoints(job).newest_first() if job in self.with_checkpoints else []
        return JobState(
            "waiting", f"interrupted; goes on from step {saved[0].step:,}" if saved else ""
        )

    def of_sample(self, trial: str, sample: Mapping[str, Any]) -> JobState:
        """What a search has decided about one of its trials, or else how far that has come."""
        if sample["state"] in ("waiting", "failed"):
            return self.of(trial, ())
        score = "" if sample["score"] is None else f", scoring {sample['score']:.4g}"
        return JobState(sample["state"], f"at step {sample['steps']:,}{score}")
