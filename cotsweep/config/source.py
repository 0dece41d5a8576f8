"""A user's Python file: its text, its hash, and the module that running it gives."""

import ast
import functools
import io
import linecache
import sys
import tokenize
import traceback
import types
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from cotsweep.config.section import digest
from cotsweep.errors import InputError


def _without_comments(text: str) -> str:
    lines = text.split("\n")
    empty = set()
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        row, column = token.start[0] - 1, token.start[1]
        if token.type == tokenize.COMMENT:
            lines[row] = lines[row][:column].rstrip()
        if token.type == tokenize.NL and not lines[row].strip():
            empty.add(row)
    return "\n".join(line for row, line in enumerate(lines) if row not in empty).strip()


@dataclass(frozen=True)
class Source:
    name: str  # of the file, without its folder
    text: str

    @functools.cached_property
    def code(self) -> str:
        return _without_comments(self.text)

    @functools.cached_property
    def hash(self) -> str:
        """Part of every id, so it must never change. Comments and blank lines do not count."""
        return digest(self.code)

    def run(self, path: Path | None = None) -> types.ModuleType:
        module = types.ModuleType(f"cotsweep_code_{digest([self.name, self.text])}")
        if path:
            module.__file__ = str(path)
        sys.modules[module.__name__] = module  # dataclasses look their annotations up here
        linecache.cache[self.name] = (0, None, self.text.splitlines(keepends=True), self.name)
        try:
            exec(compile(self.text, self.name, "exec"), vars(module))
        except Exception as error:
            raise InputError(self.explain(error)) from None
        return module

    def explain(self, error: Exception) -> str:
        """An error in one line, with the last line of this file that it passed through."""
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == self.name]
        return f"{self.name}{''.join(lines[-1:])}: {type(error).__name__}: {error}"


def read_source(path: Path) -> Source:
    try:
        source = Source(path.name, decode_source(path.read_bytes()))
        tree = ast.parse(source.text, path.name)
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"'{path}' is not valid Python: {error}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [a.name for a in node.names] if isinstance(node, ast.Import) else [node.module]
            for name in {(name or "").partition(".")[0] for name in names} - {"cotsweep"}:
                beside = (path.parent / f"{name}.py", path.parent / name / "__init__.py")
                if getattr(node, "level", 0) or any(file.is_file() for file in beside):
                    raise InputError(
                        f"{path}:{node.lineno}: it imports '{name}' from beside it, whose changes "
                        "cotsweep could not notice; keep the code in one file"
                    )
    return source
