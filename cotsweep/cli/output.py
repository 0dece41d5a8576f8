"""Standard streams that never stop the work, and warnings as one line each."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any, TextIO


class SafeStream:
    """Drops what cannot be written, and remembers why."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        encoding = self.stream.encoding or "utf-8"
        with self._forgiving():
            self.stream.write(text.encode(encoding, "replace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        with self._forgiving():
            self.stream.flush()

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = error
            with contextlib.suppress(OSError), open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self.stream.fileno())  # or Python complains as it exits


@contextlib.contextmanager
def safe_streams() -> Iterator[SafeStream]:
    """Yields standard output. A closed stream is replaced, before a file can take its number."""
    with contextlib.ExitStack() as stack:
        out, err = (
            SafeStream(stream or stack.enter_context(open(os.devnull, "w")))
            for stream in (sys.stdout, sys.stderr)
        )
        stack.enter_context(contextlib.redirect_stdout(out))
        stack.enter_context(contextlib.redirect_stderr(err))
        stack.callback(out.flush)
        yield out


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    shown = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            print(f"warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield
