"""`cotsweep pull`: copy a results folder's tables, usually from a bucket to this machine."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from cotsweep.cli.console import count
from cotsweep.errors import InputError
from cotsweep.store import Store
from cotsweep.store.files import is_uri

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
    # Listed first and copied last: a trial that ends meanwhile must not arrive without its rows.
    owners = {folder: source.require().files.names_in(folder) for folder in ("tasks", "trials")}
    folders = [*WRITTEN_ONCE, *REWRITTEN]
    if checkpoints:
        for parent in ("checkpoints", "lineages"):
            folders += [f"{parent}/{name}" for name in source.files.names_in(parent)]
    # Likewise, risks are written after their blocks and settings, so they are listed before them.
    listed = {name: source.files.names_in(name) for name in dict.fromkeys(["risks", *folders])}
    target.create()

    def copy(name: str) -> int:
        try:
            target.files.write(name, content := source.files.read(name))
        except FileNotFoundError:
            return 0  # a checkpoint that a running trial has pruned
        return len(content)

    sizes: list[int] = []
    with ThreadPoolExecutor(16) as pool:
        for folder in [*folders, *owners]:
            present = () if folder in REWRITTEN else target.files.names_in(folder)
            names = sorted({*(listed | owners)[folder]} - {*present})
            sizes += pool.map(copy, [f"{folder}/{name}" for name in names])
    print(
        f"Copied {count(len(sizes), 'file')} ({sum(sizes) / 1e6:.1f} MB) to {target.files.label}."
    )
    print(f"Draw them with: cotsweep figures --results {target.files.label}")
    return 0
