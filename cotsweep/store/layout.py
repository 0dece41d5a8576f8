"""Which files belong in a results folder, and what each must hold."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Mapping
from typing import Any

from cotsweep.errors import StorageError
from cotsweep.store.schemas import SCHEMAS
from cotsweep.system.lazy import pa, parquet

ID = "[0-9a-f]{16}"
_NAMES = {
    **dict.fromkeys(SCHEMAS, rf"{ID}\.parquet"),
    **dict.fromkeys(("risks", "blocks"), rf"{ID}-{ID}\.parquet"),
    **dict.fromkeys(("failures", "running"), rf"{ID}\.json"),
    "claims": r"[\w-]+\.parquet",
    "requests": r"[\w-]+\.json",
    "code": rf"{ID}\.py",
    "searches": rf"{ID}/\d+\.json",
    "lineages": rf"{ID}/{ID}\.json",
    "checkpoints": rf"{ID}/\d+-[0-9a-f]+(-kept)?\.pt",
}
FOLDERS = tuple(_NAMES)
_NOTE_FIELDS: dict[str, Mapping[str, type | tuple[type, ...]]] = {
    "failures": {"cause": str},
    "running": {"host": str, "pid": int, "time": (int, float)},
    "lineages": {"steps": int},
    "searches": {"index": int, "values": dict, "trials": list, "state": str},
    "requests": {
        **dict.fromkeys(("sweep", "source", "scale"), str),
        **dict.fromkeys(("overrides", "trials"), list),
        "time": (int, float),
    },
}


class BadFile(StorageError):
    """A file that a reader needs is missing or damaged."""


class Damaged(ValueError):
    """One of our files cannot be read. The message is the reason."""


class Foreign(ValueError):
    """Something other than cotsweep made this file."""


def warn(message: str) -> None:
    # Raised from one place, so that Python shows each message once.
    warnings.warn(message, stacklevel=1)


def belongs(path: str) -> bool:
    """Whether cotsweep could have given a file this name. A later version's folders pass."""
    folder, _, name = path.partition("/")
    return folder not in _NAMES or bool(re.fullmatch(_NAMES[folder], name, re.ASCII))


def ids_in(path: str) -> tuple[str, str]:
    """The owner and the evaluation that a file's name gives; either may be empty."""
    folder, ids = path.partition("/")[0], re.findall(ID, path)
    if folder in ("requests", "claims", "code", "searches") or not ids:
        return "", ""
    if folder in ("risks", "blocks"):
        return ids[0], ids[1]
    if folder == "evals":
        return "", ids[0]
    return ids[-1] if folder == "lineages" else ids[0], ""


def to_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    repeating = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    parquet.write_table(
        table,
        sink,
        compression="zstd",
        use_dictionary=repeating,
        store_schema=False,
        write_page_checksum=True,
    )
    return bytes(sink.getvalue().to_pybytes())


def from_parquet(content: bytes) -> pa.Table:
    file = parquet.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
    return file.read(use_threads=False)


def parse_table(path: str, content: bytes) -> pa.Table:
    """A table's file, checked against its schema and its name. Added columns are kept."""
    schema = SCHEMAS[path.partition("/")[0]]
    try:
        rows = from_parquet(content)
        if rows.schema != schema:
            if absent := [name for name in schema.names if name not in rows.column_names]:
                raise Damaged(f"it lacks the column '{absent[0]}'")
            added = [field for field in rows.schema if field.name not in schema.names]
            whole = pa.schema([*schema, *added])
            rows = rows.select(whole.names).cast(whole)
        for column, wanted in zip(("trial", "eval"), ids_in(path), strict=True):
            if wanted and rows[column].unique().to_pylist() not in ([], [wanted]):
                raise Damaged(f"it holds the rows of another {column}")
        if "config" in schema.names:
            (config,) = rows["config"].to_pylist()
            dict(json.loads(config))
    except Damaged:
        raise
    except (pa.ArrowException, OSError, ValueError, TypeError):
        raise Damaged("it is cut short or corrupt") from None
    return rows


def parse_note(path: str, content: bytes) -> dict[str, Any]:
    """A JSON file that has the fields which its folder's readers need."""
    folder = path.partition("/")[0]
    try:
        note = json.loads(content)
    except ValueError:
        # Any name may be a record's, so only its first bytes tell ours from another program's.
        start = content.strip(b"\0")[:10]
        if folder == "requests" and not b'{\n "sweep"'.startswith(start):
            raise Foreign from None
        raise Damaged("it is cut short or corrupt") from None
    if not isinstance(note, dict) or (folder == "requests" and not {"sweep", "trials"} <= {*note}):
        raise Foreign
    for name, kind in _NOTE_FIELDS.get(folder, {}).items():
        if not isinstance(note.get(name), kind):
            raise Damaged(f"it lacks a proper '{name}'")
    return note
