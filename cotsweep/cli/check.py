"""`cotsweep check`: the folder's bad files, and what mends each. It writes nothing."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from cotsweep.engine.records import stale_note
from cotsweep.store import Request, Store, health
from cotsweep.store.health import Fault
from cotsweep.store.inventory import folder_of


class Remedy(NamedTuple):
    advice: str
    command: str = ""
    rebuildable: bool = False  # by `run`, without training


def _user(fault: Fault, records: Sequence[Request]) -> Request | None:
    """The latest record that asks for what the file holds."""
    owners = {fault.owner, *fault.needed_by}
    using = [record for record in reversed(records) if record.owners & owners]
    exact = [r for r in using if any(e == fault.evaluation for _, e in r.wanted())]
    # A history's evaluation is in no record, so any user of the trial will do for it.
    return next(iter(exact if fault.owner and fault.evaluation else exact or using), None)


def _remedy(store: Store, fault: Fault, records: Sequence[Request], bad: set[str]) -> Remedy:
    folder, owner = folder_of(fault.path), fault.owner
    if fault.problem == "foreign":
        return Remedy("cotsweep skips it, but other readers may not; move it away")
    if folder in ("failures", "running", "lineages"):
        return Remedy("it holds no results; delete it")
    if folder == "requests":
        return Remedy("running its sweep again rewrites it, and trains nothing that is stored")
    if folder == "claims":
        return Remedy("report writes it again, at its scale", store.command("report"))
    if folder in ("attention", "readouts"):
        return Remedy("inspect writes it again", store.command("inspect", owner))
    saved = store.checkpoints(owner).newest_first() if owner else []
    has_model = any(one.step == saved[0].step and one.name not in bad for one in saved)
    if folder == "checkpoints" and store.has("trials", owner):
        lost = "another copy is sound" if has_model else "only training again brings the model back"
        return Remedy(f"the trial's tables do not need it, and {lost}; delete it")
    record = _user(fault, records)
    if record is None:
        advice = "run cannot rebuild it, since no sweep asks for it"
        return Remedy(advice, store.command("rm", owner) if owner else "")
    if stale_note(store, record):
        return Remedy(f"run cannot rebuild it unless the edits to {record.sweep} are undone")
    command = record.command(store.files.label)
    if folder == "checkpoints":
        return Remedy("run goes on from the checkpoint before it, or from the start", command)
    if not owner or any(trial["baselines"] == owner for trial in record.trials):
        return Remedy("run rebuilds it", command, rebuildable=True)
    if has_model:
        return Remedy("run rebuilds it from the checkpoint", command, rebuildable=True)
    retrain = f"{store.command('rm', owner, '--yes')} && {command}"
    return Remedy("it has no sound checkpoint here, so the trial must train again", retrain)


def check(results: str, as_json: bool) -> int:
    store = Store(results).require()
    faults = health.faults(store)
    records, bad = store.requests(quiet=True), {fault.path for fault in faults}
    remedies = {fault: _remedy(store, fault, records, bad) for fault in faults}
    sound = all(fault.problem == "foreign" for fault in faults)
    if as_json:
        fields = ("path", "problem", "reason", "owner", "evaluation")
        listed = [
            {name: getattr(fault, name) for name in fields} | remedy._asdict()
            for fault, remedy in remedies.items()
        ]
        print(json.dumps({"sound": sound, "faults": listed}))
        return 0 if sound else 1
    for fault, (advice, command, _) in remedies.items():
        print(f"{fault}\n  {advice}" + (f": {command}" if command else ""))
    tally = Counter(fault.problem for fault in faults)
    found = ", ".join(f"{number:,} {problem}" for problem, number in tally.items())
    print(f"{store.files.label}: {found or 'no damaged, missing or foreign files'}.")
    return 0 if sound else 1
