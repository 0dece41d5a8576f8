"""`cotsweep pack`: one Parquet file for each table, to publish or to commit."""

from cotsweep.cli.console import count
from cotsweep.store import packing


def pack(results: str) -> int:
    done = packing.pack(results)
    print(f"Packed {count(done.files, 'file')} into {done.tables}, of {done.size / 1e6:.1f} MB.")
    return 0
