"""Packs a folder's tables. `Store.unpack` undoes that, before anything changes them."""

import dataclasses
from pathlib import Path

from cotsweep.errors import InputError
from cotsweep.store import health, packed
from cotsweep.store.folder import Store
from cotsweep.store.running import running
from cotsweep.store.schemas import PACKED_FORMAT


@dataclasses.dataclass
class Packed:
    files: int = 0
    tables: int = 0
    size: int = 0


def pack(results: str | Path) -> Packed:
    """Readers see the same rows at every moment, so it may be interrupted, and run again."""
    store = Store(results).require()
    if busy := running(store):
        raise InputError(f"{len(busy):,} of the folder's jobs are running; pack it once they end")
    for fault in health.faults(store):
        if fault.problem != "foreign" and fault.path.partition("/")[0] in packed.TABLES:
            raise InputError(f"{fault}, so nothing is packed; see: {store.command('check')}")
    store.write_json("format.json", {"format": PACKED_FORMAT})
    store, done = Store(results), Packed()
    for table in packed.TABLES:
        members = {f"{table}/{n}.parquet": store.read_file(table, n) for n in store.names(table)}
        if members:
            store.files.write(packed.pack_path(table), content := packed.to_pack(members))
            store.each(store.files.delete, members)
            done = Packed(done.files + len(members), done.tables + 1, done.size + len(content))
    return done
