"""One listing of a results folder's files, by the trial or baselines that they belong to."""

from collections import defaultdict
from collections.abc import Iterable

from cotsweep.store import layout
from cotsweep.store.folder import Store

# The reverse of the order of writing, so that a job which ends meanwhile is never listed without
# its rows. Deleting in this order also leaves a sound folder at every moment.
ORDER = (
    *("trials", "tasks", "attention", "readouts", "unfinished", "history", "risks", "blocks"),
    *("checkpoints", "lineages", "failures", "running", "evals", "code", "claims", "searches"),
)


def folder_of(path: str) -> str:
    return path.partition("/")[0]


def step_of(checkpoint: str) -> int:
    return int(checkpoint.rpartition("/")[2].partition("-")[0])


def newest_first(checkpoints: Iterable[str]) -> list[str]:
    """Of two at one step, the first written comes first, as it does for workers."""
    return sorted(checkpoints, key=lambda path: (-step_of(path), path))


class Inventory:
    def __init__(self, store: Store) -> None:
        listed = {p: size for folder in ORDER for p, size in store.files.walk(folder).items()}
        self.sizes = {path: size for path, size in listed.items() if layout.belongs(path)}
        self.foreign = [path for path in listed if path not in self.sizes]
        self._by_owner: dict[str, list[str]] = defaultdict(list)
        for path in self.sizes:
            self._by_owner[layout.ids_in(path)[0]].append(path)
        self.owners = {*self._by_owner} - {""}

    def of(self, owner: str, *folders: str) -> list[str]:
        """An owner's files, in `ORDER`. The owner of the shared files is ""."""
        return [p for p in self._by_owner.get(owner, ()) if not folders or folder_of(p) in folders]

    def is_finished(self, owner: str) -> bool:
        return bool(self.of(owner, "trials", "tasks"))
