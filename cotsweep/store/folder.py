"""The results folder: the only truth about what is trained and what was measured."""

import contextlib
import dataclasses
import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from cotsweep.config.settings import EvalConfig
from cotsweep.errors import InputError, StorageError
from cotsweep.store.checkpoints import Checkpoints
from cotsweep.store.files import Files
from cotsweep.store.requests import Request
from cotsweep.store.schemas import FORMAT, SCHEMAS
from cotsweep.sweep.jobs import BaselineJob, Job


def to_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    repeating = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    parquet.write_table(
        table, sink, compression="zstd", use_dictionary=repeating, store_schema=False
    )
    return bytes(sink.getvalue().to_pybytes())


def from_parquet(content: bytes) -> pa.Table:
    return parquet.ParquetFile(pa.BufferReader(content)).read(use_threads=False)


@dataclasses.dataclass(frozen=True)
class Contents:
    """One listing of what is stored, for questions about many jobs."""

    owners: set[str]  # trials, and tasks' baselines
    risks: set[str]

    def has(self, owner: str, evaluation: str) -> bool:
        return owner in self.owners and f"{owner}-{evaluation}" in self.risks

    def missing(self, job: Job | BaselineJob) -> tuple[EvalConfig, ...]:
        return tuple(settings for settings in job.evals if not self.has(job.id, settings.id))


class Store:
    """Opening a folder writes nothing."""

    def __init__(self, location: str | Path, patience: float = 0.0) -> None:
        self.files = Files(location)
        self.files.patience = patience
        if self.files.is_local and Path(self.files.root).is_file():
            raise InputError(f"'{location}' is a file, not a results folder")
        marker = self.read_json("format.json")
        self.exists = marker is not None
        if marker is not None and marker.get("format") != FORMAT:
            raise InputError(
                f"'{self.files.label}' has results format {marker.get('format')}, and this "
                f"cotsweep reads format {FORMAT}; upgrade cotsweep"
            )

    def create(self) -> None:
        if not self.exists:
            self.write_json("format.json", {"format": FORMAT})
            self.exists = True

    def require(self) -> "Store":
        if not self.exists:
            raise InputError(
                f"there are no results in '{self.files.label}'; make some with "
                "'cotsweep run fig4', or name another folder with --results"
            )
        return self

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.files.read(name))
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise StorageError(f"{self.files.describe(name)} is damaged: {error}") from None

    def write_json(self, name: str, content: object) -> None:
        self.files.write(name, json.dumps(content, indent=1).encode() + b"\n")

    def names(self, table: str) -> list[str]:
        found = self.files.names_in(table)
        return [name.removesuffix(".parquet") for name in found if name.endswith(".parquet")]

    def has(self, table: str, name: str) -> bool:
        return self.files.exists(f"{table}/{name}.parquet")

    def contents(self) -> Contents:
        return Contents({*self.names("trials"), *self.names("tasks")}, set(self.names("risks")))

    def write_table(self, table: str, name: str, rows: pa.Table) -> None:
        self.files.write(f"{table}/{name}.parquet", to_parquet(rows))

    def write_row(self, table: str, name: str, **row: Any) -> None:
        self.write_table(table, name, pa.Table.from_pylist([row], SCHEMAS[table]))

    def read_table(self, table: str, names: Iterable[str] | None = None) -> pa.Table:
        """The named files of a table, or all of them."""

        def read_one(name: str) -> pa.Table:
            path = f"{table}/{name}.parquet"
            try:
                return from_parquet(self.files.read(path))
            except pa.ArrowInvalid as error:
                raise StorageError(f"{self.files.describe(path)} is damaged: {error}") from None

        with ThreadPoolExecutor(2 if self.files.is_local else 16) as pool:
            parts = list(pool.map(read_one, self.names(table) if names is None else names))
        return pa.concat_tables(parts) if parts else pa.Table.from_batches([], SCHEMAS[table])

    def checkpoints(self, trial: str) -> Checkpoints:
        return Checkpoints(self.files, trial)

    def record(self, request: Request) -> None:
        self.write_json(f"requests/{request.slug}.json", dataclasses.asdict(request))

    def requests(self) -> list[Request]:
        """Oldest first."""
        found = [Request(**fields) for fields in self.notes("requests").values()]
        return sorted(found, key=lambda request: request.time)

    def notes(self, folder: str) -> dict[str, Any]:
        """A folder's JSON files, by name."""
        names = [name for name in self.files.names_in(folder) if name.endswith(".json")]
        read = {name.removesuffix(".json"): self.read_json(f"{folder}/{name}") for name in names}
        return {name: note for name, note in read.items() if note is not None}

    def note_failure(self, job: str, cause: str, details: str = "") -> None:
        with contextlib.suppress(StorageError):  # the cause may be a full disk
            self.write_json(f"failures/{job}.json", {"cause": cause, "details": details})
