"""`cotsweep pull`: merge another results folder, such as a bucket's or a colleague's, into one."""

from collections.abc import Sequence

from cotsweep.cli.console import count
from cotsweep.errors import InputError
from cotsweep.store import Store, layout
from cotsweep.store.files import is_uri
from cotsweep.store.merge import merge

# The folders that hold no trial's own row, as the first release grouped them.
WRITTEN_ONCE = ("evals", "code", "blocks", "risks", "history")
REWRITTEN = ("requests", "claims", "attention", "readouts")


def _ends(places: Sequence[str], results: str) -> tuple[str, str]:
    """--results stands for whichever of source and destination is not named."""
    if len(places) > 2:
        raise InputError("pull takes a source and a destination, and no more")
    if len(places) == 2:
        return places[0], places[1]
    if places and is_uri(places[0]):
        return places[0], results
    return results, places[0] if places else "results"


def pull(places: Sequence[str], results: str, checkpoints: bool) -> int:
    source, target = map(Store, _ends(places, results))
    if source.files.location == target.files.location:
        raise InputError("name the folder to pull from, as in: cotsweep pull s3://bucket/results")
    merged = merge(source, target, checkpoints)
    for fault in dict.fromkeys(merged.skipped):
        layout.warn(f"not copied: {source.files.describe(str(fault))}")
    print(
        f"Copied {count(len(merged.copied), 'file')} ({sum(merged.copied.values()) / 1e6:.1f} MB) "
        f"from {source.files.label} to {target.files.label}."
    )
    for record in merged.renamed:
        print(f"Both have a sweep '{record.sweep}', with other trials. Theirs is {record.label}.")
    if merged.kept:
        print(
            f"Both trained {count(len(merged.kept), 'trial')}, such as {min(merged.kept)[:8]}. "
            f"{target.files.label} keeps its own, and takes none of the other's files for these."
        )
    print(f"Draw them with: {target.command('figures')}")
    return 1 if any(fault.problem == "damaged" for fault in merged.skipped) else 0
