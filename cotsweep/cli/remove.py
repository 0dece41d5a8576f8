"""`cotsweep rm` and `cotsweep prune`. Without --yes, they only show what would go."""

import re
from collections import Counter
from collections.abc import Sequence

from cotsweep.cli.console import count, duration
from cotsweep.engine.records import stored_records
from cotsweep.errors import InputError, suggestion
from cotsweep.store import Request, Store
from cotsweep.store.inventory import Inventory, folder_of
from cotsweep.store.layout import BadFile
from cotsweep.store.removal import Removal, plan_pruning, plan_removal

LISTED = 20  # trials that are named one by one


def _size(size: float) -> str:
    unit, scale = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6) if size >= 1e6 else ("kB", 1e3)
    return f"{size / scale:,.1f} {unit}"


def _training_time(store: Store, trials: Sequence[str]) -> str:
    try:
        rows = store.read_table("trials", sorted({*trials} & {*store.names("trials")}))
    except BadFile:
        return ""
    return f" ({duration(sum(rows['train_seconds'].drop_null().to_pylist()))} of training)"


def _finish(store: Store, removal: Removal, yes: bool, words: Sequence[str]) -> int:
    for reason, number in Counter(removal.spared.values()).items():
        print(f"Spared: {number:,} ({reason})")
    if not removal.files:
        print("Nothing to remove.")
        return 0
    sizes: Counter[str] = Counter()
    for path, size in removal.files.items():
        sizes[folder_of(path)] += size
    parts = ", ".join(f"{folder}/ {_size(size)}" for folder, size in sizes.most_common(3))
    total = f"{count(len(removal.files), 'file')}, {_size(sizes.total())} (largest: {parts})"
    if yes:
        removal.apply(store)
        print(f"Removed {total}.")
    else:
        print(f"Would remove {total}. Do it with: {store.command(*words, '--yes')}")
    return 0


def _trial(store: Store, name: str, records: Sequence[Request]) -> str:
    """The stored trial whose id starts so."""
    is_id = re.fullmatch("[0-9a-f]{4,16}", name)
    found = [owner for owner in Inventory(store).owners if owner.startswith(name)] if is_id else []
    if len(found) > 1:
        raise InputError(f"{len(found)} stored trials start with '{name}'; give more of the id")
    if not found:
        sweeps = dict.fromkeys(record.sweep for record in records)
        hint = f": {suggestion(name, sweeps)}" if sweeps else ""
        raise InputError(f"'{store.files.label}' holds no sweep or trial '{name}'{hint}")
    return found[0]


def rm(
    names: Sequence[str], results: str, scale: str | None, overrides: Sequence[str], yes: bool
) -> int:
    store = Store(results).require()
    every, trials = store.requests(), set()
    records: dict[str, Request] = {}
    for name in names:
        if not (runs := stored_records(store, name)):
            trials.add(_trial(store, name, every))
            continue
        chosen = [
            r for r in runs if scale in (None, r.scale) and (not overrides or r.has_set(overrides))
        ]
        if not chosen:
            listed = "; ".join(run.label for run in runs)
            raise InputError(f"{name} has no run with that --scale and --set. Its runs: {listed}")
        records |= {record.slug: record for record in chosen}
    removal = plan_removal(store, list(records.values()), trials)
    for record in records.values():
        waits = "" if record in removal.records else ", which stays while its trials are running"
        print(f"Record: {record.label}{waits}")
    if removal.owners:
        known = {t["baselines"]: "baselines" for record in every for t in record.trials}
        known |= {t["id"]: f"{r.sweep}: {t['name']}" for r in every for t in r.models}
        print(f"Trials and baselines{_training_time(store, removal.owners)}:")
        for owner in removal.owners[:LISTED]:
            print(f"  {owner[:8]}  {known.get(owner, 'in no sweep')}")
        if len(removal.owners) > LISTED:
            print(f"  ... and {len(removal.owners) - LISTED:,} more")
    words = ["rm", *names, *(["--scale", scale] if scale else [])]
    words += [word for setting in overrides for word in ("--set", setting)]
    return _finish(store, removal, yes, words)


def prune(results: str, yes: bool) -> int:
    store = Store(results).require()
    removal = plan_pruning(store)
    if removal.owners:
        print(
            f"This deletes the weights of {count(len(removal.owners), 'finished model')}"
            f"{_training_time(store, removal.owners)}. Their tables and figures stay, but eval, "
            "inspect, load_model and longer trainings need the weights, and only training again "
            "brings them back."
        )
    return _finish(store, removal, yes, ["prune"])
