"""Works out what `rm` and `prune` delete, and deletes it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from cotsweep.errors import InputError
from cotsweep.store import health, layout, packed
from cotsweep.store.checkpoints import is_kept
from cotsweep.store.folder import Store
from cotsweep.store.inventory import Inventory, folder_of, newest_first
from cotsweep.store.requests import Request
from cotsweep.store.running import running


@dataclass
class Removal:
    files: dict[str, int] = field(default_factory=dict)  # their sizes, in the order of deletion
    owners: list[str] = field(default_factory=list)  # rm: all their files go; prune: their models
    records: list[Request] = field(default_factory=list)
    spared: dict[str, str] = field(default_factory=dict)  # owners, with the reasons

    def apply(self, store: Store) -> None:
        """The folder is sound after each deletion."""
        if any(folder_of(path) in packed.TABLES for path in self.files):
            store.unpack()
        for path in self.files:
            store.files.delete(path)
        for owner in self.owners:  # with the partial files that killed workers left
            store.files.delete_folder(f"checkpoints/{owner}")


def _every_record(store: Store) -> list[Request]:
    for path in store.paths("requests"):
        fault = health.examine(path, store.files.read(path))[0] if layout.belongs(path) else None
        if fault and fault.problem == "damaged":
            raise InputError(
                f"{store.files.describe(path)} is damaged, so what its sweep uses is unknown; "
                "run that sweep again, or delete the file"
            )
    return store.requests()


def _unshared_evaluations(
    inventory: Inventory, owner: str, dropped: Collection[tuple[str, str]]
) -> list[str]:
    """Of an owner that stays. A finished one keeps at least one."""
    paths = inventory.of(owner, "risks", "blocks")
    going = [path for path in paths if layout.ids_in(path) in dropped]
    return going if len(going) < len(paths) else []


def _unshared_settings(store: Store, inventory: Inventory, going: Collection[str]) -> list[str]:
    """The evals and the code that only the files which go have named."""

    def named_by(path: str) -> list[str] | None:
        if folder_of(path) in ("risks", "blocks"):
            return [f"evals/{layout.ids_in(path)[1]}.parquet"]
        fault, named = health.examine(path, store.files.read(path))
        return None if fault else named

    paths = [path for path in inventory.sizes if folder_of(path) in health.OWNED]
    freed: set[str] = set()
    needed: set[str] = set()
    for path, named in zip(paths, store.each(named_by, paths), strict=True):
        if named is None and path not in going:
            return []  # a damaged file may name any of them
        (freed if path in going else needed).update(named or ())
    return sorted((freed - needed) & {*inventory.sizes})


def _must_retrain(
    store: Store, inventory: Inventory, trial: str, records: Sequence[Request]
) -> bool:
    """Whether a finished trial lacks rows, and the checkpoint to make them from."""
    if any(health.is_sound(store, path) for path in inventory.of(trial, "checkpoints")):
        return False
    asked = {e for record in records for owner, e in record.wanted() if owner == trial}
    lacking = any(f"risks/{trial}-{e}.parquet" not in inventory.sizes for e in asked)
    return lacking or any(fault.owner for fault in health.faults(store, [trial]))


def plan_removal(store: Store, records: Sequence[Request], trials: Collection[str]) -> Removal:
    """These records and trials, less what another sweep uses or a worker is busy with.

    A trial that is named goes though one sweep uses it, or though several do if only training
    again can complete it. Those sweeps then lack it.
    """
    slugs = {record.slug for record in records}
    others = [record for record in _every_record(store) if record.slug not in slugs]
    inventory, busy, removal = Inventory(store), running(store), Removal()
    users: dict[str, set[str]] = {}
    for record in others:
        for owner in record.owners:
            users.setdefault(owner, set()).add(record.slug if record.variant else record.sweep)
    for owner in sorted({*trials}.union(*(record.owners for record in records))):
        sweeps = users.get(owner, set())
        if owner in trials and (len(sweeps) == 1 or _must_retrain(store, inventory, owner, others)):
            sweeps = set()
        if owner in busy:
            removal.spared[owner] = "running"
        elif sweeps:
            removal.spared[owner] = f"used by {', '.join(sorted(sweeps))}"
        elif owner in inventory.owners:
            removal.owners.append(owner)
    paths = [path for owner in removal.owners for path in inventory.of(owner)]
    # A record outlives its trials, so that the same command can finish the removal.
    removal.records = [record for record in records if not record.owners & busy]
    sizes = inventory.sizes | store.files.walk("figures") | store.files.walk("requests")
    staying = [*others, *(record for record in records if record.owners & busy)]
    cells = {cell for r in removal.records for cell in r.cells} - {
        c for r in staying for c in r.cells
    }
    paths += [path for path in inventory.of("", "searches") if path.split("/")[1] in cells]
    paths += [p for r in removal.records for p in (*r.figure_paths, r.path) if p in sizes]
    dropped = {pair for record in removal.records for pair in record.wanted()}
    dropped -= {pair for record in staying for pair in record.wanted()}
    for owner in sorted({*removal.spared} - busy.union(*(record.searched for record in staying))):
        paths += _unshared_evaluations(inventory, owner, dropped)
    # Settings are stored long before the rows that name them, so none goes while work is left.
    awaited = (owner for record in staying for owner in record.owners)
    if paths and not busy and all(map(inventory.is_finished, awaited)):
        paths += _unshared_settings(store, inventory, {*paths})
    removal.files = {path: sizes[path] for path in paths}
    return removal


def _models_in_use(store: Store, inventory: Inventory) -> dict[str, str]:
    """The finished trials whose checkpoints `run` still needs, with the reasons."""
    contents, reasons = store.contents(), {}
    unfinished = inventory.owners - contents.owners
    awaited = {p.split("/")[1] for owner in unfinished for p in inventory.of(owner, "lineages")}
    for owner in contents.owners:
        if any(path.split("/")[1] in awaited for path in inventory.of(owner, "lineages")):
            reasons[owner] = "an unfinished trial may go on from it"
    for record in _every_record(store):
        lacking = (owner for owner, e in record.wanted() if not contents.has(owner, e))
        reasons |= dict.fromkeys(lacking, "an evaluation is still to be made from it")
    faulty = (fault.owner for fault in health.faults(store, contents.owners))
    return reasons | dict.fromkeys(faulty, "its tables are to be rebuilt from it")


def plan_pruning(store: Store) -> Removal:
    """Every checkpoint but the newest and the kept ones of each trial that still has work to do."""
    inventory, busy, removal = Inventory(store), running(store), Removal()
    in_use = _models_in_use(store, inventory)
    for trial in sorted(inventory.owners):
        saved = newest_first(inventory.of(trial, "checkpoints"))
        if not saved:
            continue
        if trial in busy:
            removal.spared[trial] = "running"
            continue
        if inventory.is_finished(trial) and trial not in in_use:
            removal.owners.append(trial)
        elif newest := next((path for path in saved if health.is_sound(store, path)), None):
            removal.spared[trial] = in_use[trial] if inventory.is_finished(trial) else "unfinished"
            saved.remove(newest)
            saved = [p for p in saved if not (is_kept(p) and health.is_sound(store, p))]
        removal.files |= {path: inventory.sizes[path] for path in reversed(saved)}
    return removal
