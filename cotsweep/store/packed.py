"""The packed form of a folder: one Parquet file for each table, in place of one for each trial.

A pack's footer names the files that it stands for, so readers see those as if they were there.
"""

from __future__ import annotations

import itertools
import json
import threading
from collections.abc import Mapping
from pathlib import Path

from cotsweep.errors import StorageError
from cotsweep.store.files import Files
from cotsweep.store.layout import BadFile, from_parquet, to_parquet
from cotsweep.system.lazy import pa, parquet

TABLES = ("evals", "blocks", "risks", "history", "attention", "readouts", "tasks", "trials")
MEMBERS = "cotsweep.files"  # in the footer: each file's path, number of rows and columns


def pack_path(table: str) -> str:
    return f"{table}/packed.parquet"


def to_pack(members: Mapping[str, pa.Table]) -> bytes:
    rows = pa.concat_tables(members.values(), promote_options="permissive")
    floats = [field.name for field in rows.schema if pa.types.is_floating(field.type)]
    listed = [(path, len(own), own.column_names) for path, own in members.items()]
    sink = pa.BufferOutputStream()
    with parquet.ParquetWriter(
        sink,
        rows.schema,
        compression="zstd",
        compression_level=15,
        use_dictionary=[name for name in rows.column_names if name not in floats],
        use_byte_stream_split=floats,
        store_schema=False,
        write_page_checksum=True,
    ) as writer:
        writer.write_table(rows)
        writer.add_key_value_metadata({MEMBERS: json.dumps(listed)})
    return bytes(sink.getvalue().to_pybytes())


def from_pack(content: bytes) -> dict[str, pa.Table]:
    rows, footer = from_parquet(content), parquet.read_metadata(pa.BufferReader(content))
    listed = json.loads((footer.metadata or {})[MEMBERS.encode()])
    starts = itertools.accumulate((count for _, count, _ in listed), initial=0)
    return {
        path: rows.slice(start, count).select(columns)
        for start, (path, count, columns) in zip(starts, listed, strict=False)
    }


class PackedFiles(Files):
    """Shows each pack as the files that it stands for. A real file of the same name wins."""

    def __init__(self, location: str | Path) -> None:
        super().__init__(location)
        self.plain = Files(location)  # as they really lie
        self._members: dict[str, dict[str, pa.Table]] = {}
        self._reading = threading.Lock()

    def members(self, path: str) -> dict[str, pa.Table]:
        """The packed files of the table that `path` names or lies in."""
        if (table := path.partition("/")[0]) not in TABLES:
            return {}
        with self._reading:
            if table not in self._members:
                try:
                    self._members[table] = from_pack(super().read(pack_path(table)))
                except FileNotFoundError:
                    return {}
                except (pa.ArrowException, OSError, ValueError, KeyError) as error:
                    if isinstance(error, StorageError):
                        raise
                    raise BadFile(
                        f"{self.describe(pack_path(table))} is damaged. Put a sound copy in its "
                        "place; or move it away, and 'cotsweep check' says what mends the gaps"
                    ) from None
            return self._members[table]

    def read(self, name: str) -> bytes:
        try:
            return super().read(name)
        except FileNotFoundError:
            if name not in self.members(name):
                raise
            return to_parquet(self.members(name)[name])

    def exists(self, name: str) -> bool:
        return super().exists(name) or name in self.members(name)

    def walk(self, folder: str) -> dict[str, int]:
        """A packed file's size is its share of the pack."""
        sizes = super().walk(folder)
        for table in TABLES:
            if (whole := sizes.pop(pack_path(table), None)) is not None:
                members = self.members(table)
                rows = max(1, sum(map(len, members.values())))
                sizes = {p: whole * len(own) // rows for p, own in members.items()} | sizes
        return dict(sorted(sizes.items()))
