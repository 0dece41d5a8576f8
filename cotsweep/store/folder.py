"""The results folder: the only truth about what is trained and what was measured."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from cotsweep.config.settings import EvalConfig
from cotsweep.errors import InputError, StorageError
from cotsweep.store import layout, origins, packed
from cotsweep.store.checkpoints import Checkpoints
from cotsweep.store.files import PATIENCE_SECONDS, Files
from cotsweep.store.layout import BadFile, Damaged, Foreign
from cotsweep.store.layout import from_parquet as from_parquet
from cotsweep.store.layout import to_parquet as to_parquet
from cotsweep.store.overrides import in_order
from cotsweep.store.requests import Request, command_line
from cotsweep.store.schemas import FORMAT, PACKED_FORMAT, SCHEMAS
from cotsweep.sweep.jobs import BaselineJob, Job
from cotsweep.system.lazy import pa

T = TypeVar("T")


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
        if marker is not None and not (isinstance(marker, dict) and "format" in marker):
            raise InputError(f"{self.files.describe('format.json')} is not cotsweep's")
        if marker is not None and marker["format"] not in (FORMAT, PACKED_FORMAT):
            raise InputError(
                f"'{self.files.label}' has results format {marker.get('format')}, and this "
                f"cotsweep reads format {FORMAT}, and {PACKED_FORMAT} if packed; upgrade cotsweep"
            )
        if marker is not None and marker["format"] == PACKED_FORMAT:
            self.files = packed.PackedFiles(location)
            self.files.patience = PATIENCE_SECONDS  # the folder has answered

    def create(self) -> None:
        if not self.exists:
            self.write_json("format.json", {"format": FORMAT})
            self.exists = True

    def unpack(self) -> None:
        """Gives each trial its own files again, as whatever changes the tables needs."""
        if isinstance(files := self.files, packed.PackedFiles):
            for table in packed.TABLES:
                hidden = files.members(table).keys() - files.plain.walk(table)
                self.each(lambda path: files.write(path, files.read(path)), hidden)
                files.delete(packed.pack_path(table))
            self.files = files.plain
            self.write_json("format.json", {"format": FORMAT})

    def require(self) -> Store:
        if not self.exists:
            raise InputError(
                f"there are no results in '{self.files.label}'; make some with "
                f"'{self.command('run', 'fig4')}', or name another folder with --results"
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

    def paths(self, folder: str) -> list[str]:
        """Every file in one of the folders, foreign ones included."""
        return list(self.files.walk(folder))

    def _warn_foreign(self, path: str) -> None:
        layout.warn(f"{self.files.describe(path)} is not one of cotsweep's files, and is skipped")

    def _listed(self, folder: str, suffix: str) -> list[str]:
        names = []
        for path in self.paths(folder):
            name = path.removeprefix(f"{folder}/")
            if name.endswith(suffix) and "/" not in name and layout.belongs(path):
                names.append(name.removesuffix(suffix))
            elif suffix in name:
                self._warn_foreign(path)
        return names

    def names(self, table: str) -> list[str]:
        return self._listed(table, ".parquet")

    def has(self, table: str, name: str) -> bool:
        return self.files.exists(f"{table}/{name}.parquet")

    def contents(self) -> Contents:
        return Contents({*self.names("trials"), *self.names("tasks")}, set(self.names("risks")))

    def write_table(self, table: str, name: str, rows: pa.Table) -> None:
        if table in packed.TABLES:
            self.unpack()
        self.files.write(f"{table}/{name}.parquet", to_parquet(rows))

    def write_row(self, table: str, name: str, **row: Any) -> None:
        self.write_table(table, name, pa.Table.from_pylist([row], SCHEMAS[table]))

    def each(self, function: Callable[[str], T], names: Iterable[str]) -> list[T]:
        """Maps over files, several at a time."""
        with ThreadPoolExecutor(2 if self.files.is_local else 16) as pool:
            return list(pool.map(function, names))

    def command(self, *words: str) -> str:
        """A command line that works on this folder."""
        return command_line(words, self.files.label)

    def read_file(self, table: str, name: str) -> pa.Table:
        """One file of a table. If it is missing or damaged, a `BadFile` names it."""
        path = f"{table}/{name}.parquet"
        try:
            return layout.parse_table(path, self.files.read(path))
        except FileNotFoundError:
            problem = "missing"
        except Damaged as error:
            problem = f"damaged: {error}"
        raise BadFile(
            f"{self.files.describe(path)} is {problem}. To see what mends it: "
            + self.command("check")
        )

    def read_table(self, table: str, names: Iterable[str] | None = None) -> pa.Table:
        """The named files of a table, or all of them."""
        names = self.names(table) if names is None else names
        parts = self.each(functools.partial(self.read_file, table), names)
        if not parts:
            return pa.Table.from_batches([], SCHEMAS[table])
        return pa.concat_tables(parts, promote_options="permissive")

    def checkpoints(self, trial: str) -> Checkpoints:
        return Checkpoints(self.files, trial)

    def _place(self, request: Request) -> tuple[Request, Request | None]:
        """The request as it would be stored, and the record that it would replace."""
        records = self.requests()
        earlier = origins.earlier_record(request, records, self.files)
        if earlier:
            # The options' first spelling stays, since the figure's name comes from it.
            same = earlier.asks_same(request) or in_order(earlier.overrides) == in_order(
                request.overrides
            )
            spelling = earlier.overrides if same else request.overrides
            request = dataclasses.replace(request, overrides=spelling, variant=earlier.variant)
        taken = [record.slug for record in records if record is not earlier]
        return origins.with_free_name(request, taken), earlier

    def placed(self, request: Request) -> Request:
        """What `record` would return. It writes nothing."""
        return self._place(request)[0]

    def record(self, request: Request) -> Request:
        """Stores a run in place of the same file's earlier one, and returns it as stored."""
        request, earlier = self._place(request)
        self.files.write(request.path, request.serialise())
        if earlier and earlier.path != request.path:
            self.forget(earlier)
        return request

    def forget(self, request: Request) -> None:
        """Deletes a record and its figure."""
        for path in [*request.figure_paths, request.path]:
            self.files.delete(path)

    def requests(self, quiet: bool = False) -> list[Request]:
        """Oldest first. Bad files are skipped, with a warning unless `quiet`."""
        with warnings.catch_warnings(action="ignore") if quiet else contextlib.nullcontext():
            found = self._parsed("requests", Request.parse).values()
        return sorted((origins.located(r, self.files) for r in found), key=lambda r: r.time)

    def notes(self, folder: str) -> dict[str, Any]:
        """A folder's JSON files, by name."""
        return self._parsed(folder, layout.parse_note)

    def _parsed(self, folder: str, parse: Callable[[str, bytes], T]) -> dict[str, T]:
        """Skips bad files with a warning: `run` writes these again, so they must not stop it."""
        found = {}
        for name in self._listed(folder, ".json"):
            path = f"{folder}/{name}.json"
            try:
                found[name] = parse(path, self.files.read(path))
            except FileNotFoundError:
                continue
            except Foreign:
                self._warn_foreign(path)
            except Damaged as error:
                layout.warn(f"{self.files.describe(path)} is damaged, and is skipped: {error}")
        return found

    def note_failure(self, job: str, cause: str, details: str = "") -> None:
        with contextlib.suppress(StorageError):  # the cause may be a full disk
            self.write_json(f"failures/{job}.json", {"cause": cause, "details": details})
