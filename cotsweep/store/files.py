"""Whole-file reads and writes under one root, on a disk or in a bucket."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import random
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from cotsweep.errors import InputError, StorageError
from cotsweep.system.lazy import fs

T = TypeVar("T")
PATIENCE_SECONDS = 300.0  # how long a bucket may be out of reach before an operation fails
GCS_RETRY_SECONDS = 3  # GCS's own client would retry each request for 15 minutes
PERMANENT = re.compile(
    r"ACCESS_DENIED|PERMISSION_DENIED|UNAUTHENTICATED|NO_SUCH_BUCKET|INVALID_ACCESS|SIGNATURE"
    r"|Bucket '.*' not found"
)
log = logging.getLogger("cotsweep")


def is_uri(location: str | Path) -> bool:
    return "://" in str(location)


def without_secrets(location: str) -> str:
    """A URI may carry `key:secret@`, which must never be printed or stored."""
    return re.sub(r"(?<=://)[^?]*@", "", location) if is_uri(location) else location


def _with_short_retries(uri: str) -> str:
    if not uri.startswith(("gs://", "gcs://")) or "retry_limit_seconds=" in uri:
        return uri
    return f"{uri}{'&' if '?' in uri else '?'}retry_limit_seconds={GCS_RETRY_SECONDS}"


def _is_hidden(name: str) -> bool:
    return any(part.startswith(".") for part in name.split("/"))


class Files:
    """The files under one root. Names are relative to it, with forward slashes."""

    def __init__(self, location: str | Path) -> None:
        self.label = without_secrets(str(location))
        self.is_local = not is_uri(location) or str(location).startswith("file://")
        # What another process, in any working directory, opens.
        self.location = str(location)
        # Seconds of retrying. A bucket that never answered is more likely misnamed than down.
        self.patience = 0.0
        if self.is_local:
            self.location = (
                self.root if is_uri(location) else Path(location).expanduser().resolve().as_posix()
            )

    @functools.cached_property
    def _opened(self) -> tuple[fs.FileSystem, str]:
        """Opened on first use, once `patience` is set: S3 is asked for the bucket's region."""
        if not is_uri(self.location):
            return fs.LocalFileSystem(), self.location
        uri = _with_short_retries(self.location)
        try:
            return self._retry(lambda: fs.FileSystem.from_uri(uri))
        except (ValueError, OSError) as error:
            kind = StorageError if self.patience else InputError
            reason = str(error).replace(uri, self.label)
            raise kind(f"cannot open '{self.label}': {reason}") from None

    @property
    def system(self) -> fs.FileSystem:
        return self._opened[0]

    @property
    def root(self) -> str:
        return (self._opened[1] if is_uri(self.location) else self.location).rstrip("/")

    def describe(self, name: str) -> str:
        return f"{self.label.partition('?')[0].rstrip('/')}/{name}"

    def _retry(self, operation: Callable[[], T]) -> T:
        """Calls `operation` with back-off, until it works or `patience` runs out."""
        deadline, pause, warned = time.monotonic() + self.patience, 0.25, False
        while True:
            try:
                return operation()
            except OSError as error:
                final = isinstance(error, FileNotFoundError) or PERMANENT.search(str(error))
                if final or self.is_local or time.monotonic() >= deadline:
                    raise
            if not warned:
                where, warned = self.describe(""), True
                log.warning("%s does not answer; retrying for up to %g s", where, self.patience)
            time.sleep(pause * random.SystemRandom().uniform(0.5, 1.5))
            pause = min(2 * pause, 8.0)

    def _attempt(self, verb: str, name: str, operation: Callable[[str], T]) -> T:
        """Applies `operation` to the full path. Raises `FileNotFoundError` or `StorageError`."""
        path = f"{self.root}/{name}".rstrip("/")
        try:
            result = self._retry(lambda: operation(path))
        except OSError as error:
            if isinstance(error, FileNotFoundError) and verb != "write":
                raise
            reason = error.strerror or error
            raise StorageError(f"cannot {verb} {self.describe(name)}: {reason}") from None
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

    def delete_folder(self, folder: str) -> None:
        """Deletes a folder and all below it, hidden files too. It need not exist."""
        if {"", ".", ".."} & {*folder.rstrip("/").split("/")}:
            raise ValueError(f"'{folder}' is not a folder below the root")
        with contextlib.suppress(FileNotFoundError):
            if self.is_local:
                self._attempt("delete", folder, _remove_tree)
                return
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(self.delete, self._sizes(folder)))
            # On S3, pyarrow leaves an empty object that stands for the folder of a deleted file.
            if self.system.type_name == "s3":
                self._attempt("delete", folder, self.system.delete_dir)

    def exists(self, name: str) -> bool:
        info = self._attempt("find", name, self.system.get_file_info)
        return bool(info.type != fs.FileType.NotFound)

    @contextlib.contextmanager
    def marker(self) -> Iterator[str]:
        """The path of a new hidden file in the nearest existing folder, for others to look for."""
        folder = next(path for path in [Path(self.root), *Path(self.root).parents] if path.is_dir())
        with tempfile.NamedTemporaryFile(prefix=".cotsweep-", dir=folder) as file:
            yield file.name

    def _list(self, folder: str, recursive: bool) -> list[fs.FileInfo]:
        def list_path(path: str) -> list[fs.FileInfo]:
            selector = fs.FileSelector(path, allow_not_found=True, recursive=recursive)
            return list(self.system.get_file_info(selector))

        if self.is_local and not os.path.lexists(self.root):
            return []  # spares a first `plan` the import of pyarrow
        return self._attempt("list", folder, list_path)

    def _sizes(self, folder: str) -> dict[str, int]:
        return {
            info.path.removeprefix(f"{self.root}/"): info.size
            for info in self._list(folder, recursive=True)
            if info.type == fs.FileType.File
        }

    def walk(self, folder: str) -> dict[str, int]:
        """The size of every file below a folder, by its name from the root, which is "".

        Hidden files and folders are left out. A missing folder is empty.
        """
        return {
            name: size for name, size in sorted(self._sizes(folder).items()) if not _is_hidden(name)
        }

    def names_in(self, folder: str) -> list[str]:
        """The files and folders directly in a folder, sorted; none if it is missing."""
        if self.is_local:
            names = self._attempt(
                "list", folder, lambda p: os.listdir(p) if os.path.exists(p) else []
            )
        elif self.system.type_name == "gcs":  # whose listings hold files alone
            inside = (name.removeprefix(folder).lstrip("/") for name in self._sizes(folder))
            names = list({name.partition("/")[0] for name in inside})
        else:
            names = [info.base_name for info in self._list(folder, recursive=False)]
        return sorted(name for name in names if not _is_hidden(name))


def _remove_tree(path: str) -> None:
    if os.path.islink(path):
        os.unlink(path)  # what it points to lies outside the root
    else:
        shutil.rmtree(path)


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
