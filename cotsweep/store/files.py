"""Whole-file reads and writes under one root, on a disk or in a bucket."""

import contextlib
import os
import random
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from pyarrow import fs

from cotsweep.errors import InputError, StorageError

T = TypeVar("T")
PATIENCE_SECONDS = 300.0  # how long a bucket may be out of reach before an operation fails
PERMANENT = re.compile(r"ACCESS_DENIED|PERMISSION_DENIED|NO_SUCH_BUCKET|INVALID_ACCESS|SIGNATURE")


def is_uri(location: str | Path) -> bool:
    return "://" in str(location)


def without_secrets(location: str) -> str:
    """A URI may carry `key:secret@`, which must never be printed or stored."""
    return re.sub(r"(?<=://)[^?]*@", "", location) if is_uri(location) else location


class Files:
    """Names are relative to the root, with forward slashes."""

    def __init__(self, location: str | Path) -> None:
        self.label = without_secrets(str(location))
        if is_uri(location):
            try:
                self.system, root = fs.FileSystem.from_uri(str(location))
            except (ValueError, OSError) as error:
                reason = str(error).replace(str(location), self.label)
                raise InputError(f"cannot open '{self.label}': {reason}") from None
        else:
            self.system, root = (
                fs.LocalFileSystem(),
                Path(location).expanduser().resolve().as_posix(),
            )
        self.root = root.rstrip("/")
        self.is_local = isinstance(self.system, fs.LocalFileSystem)
        # What another process, in any working directory, opens.
        self.location = self.root if self.is_local else str(location)
        # A bucket that never answered is more likely misnamed than down.
        self.patience = 0.0

    def describe(self, name: str) -> str:
        return f"{self.label.partition('?')[0].rstrip('/')}/{name}"

    def _attempt(self, verb: str, name: str, operation: Callable[[str], T]) -> T:
        deadline, pause = time.monotonic() + self.patience, 0.25
        while True:
            try:
                result = operation(f"{self.root}/{name}".rstrip("/"))
            except FileNotFoundError:
                raise
            except OSError as error:
                if self.is_local or time.monotonic() >= deadline or PERMANENT.search(str(error)):
                    reason = error.strerror or error
                    raise StorageError(f"cannot {verb} {self.describe(name)}: {reason}") from None
                time.sleep(pause * random.SystemRandom().uniform(0.5, 1.5))
                pause = min(2 * pause, 8.0)
            else:
                self.patience = PATIENCE_SECONDS
                return result

    def read(self, name: str) -> bytes:
        def read_all(path: str) -> bytes:
            if self.is_local:
                return Path(path).read_bytes()
            with self.system.open_input_file(path) as file:
                return bytes(file.read())

        return self._attempt("read", name, read_all)

    def write(self, name: str, content: bytes) -> None:
        """The file appears whole or not at all."""

        def upload(path: str) -> None:
            with self.system.open_output_stream(path, compression=None) as stream:
                stream.write(content)

        self._attempt(
            "write", name, (lambda p: _replace(Path(p), content)) if self.is_local else upload
        )

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._attempt("delete", name, os.unlink if self.is_local else self.system.delete_file)

    def exists(self, name: str) -> bool:
        return bool(
            self._attempt("find", name, self.system.get_file_info).type != fs.FileType.NotFound
        )

    @contextlib.contextmanager
    def marker(self) -> Iterator[str]:
        """The path of a new hidden file in the nearest existing folder, for others to look for."""
        folder = next(path for path in [Path(self.root), *Path(self.root).parents] if path.is_dir())
        with tempfile.NamedTemporaryFile(prefix=".cotsweep-", dir=folder) as file:
            yield file.name

    def names_in(self, folder: str) -> list[str]:
        """The names directly in a folder, sorted; none if it is missing."""

        def names(path: str) -> list[str]:
            if self.is_local:
                return os.listdir(path) if os.path.exists(path) else []
            selector = fs.FileSelector(path, allow_not_found=True)
            return [info.base_name for info in self.system.get_file_info(selector)]

        return sorted(n for n in self._attempt("list", folder, names) if n[0] != ".")


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")  # datasets skip dot files
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
