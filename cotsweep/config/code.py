"""Runs a user's file, and finds the tasks and backbones that it defines."""

import ast
import functools
import io
import linecache
import sys
import tokenize
import traceback
import types
import typing
from dataclasses import MISSING, dataclass
from importlib.util import decode_source
from pathlib import Path
from typing import Any, Literal

from cotsweep.config.section import digest
from cotsweep.errors import InputError
from cotsweep.models.bases import Plugin
from cotsweep.models.trial import BUILT_IN, Kinds

SCALARS = (int, float, bool, str)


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
    def hash(self) -> str:
        """Part of every id, so it must never change. Comments and blank lines do not count."""
        return digest(_without_comments(self.text))

    def build(self, prefix: str, kind: str, values: dict[str, Any]) -> Any:
        return kinds_in(self)[prefix][kind](**values)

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


def _check_fields(plugin: type[Plugin], where: str) -> None:
    for name, (kind, field) in plugin.fields().items():
        origin, options = typing.get_origin(kind), typing.get_args(kind)
        if hasattr(plugin.__mro__[1], name) and name not in plugin.__mro__[1].fields():  # type: ignore[attr-defined]
            raise InputError(f"{where}: the name '{name}' is taken; rename that field")
        if name == "code" or field.default is MISSING:
            problem = "has a name that is taken" if name == "code" else "needs a default"
            raise InputError(f"{where}: the field '{name}' {problem}")
        if not (
            kind in SCALARS or origin is Literal or (origin is tuple and options[0] in SCALARS)
        ):
            raise InputError(
                f"{where}: the field '{name}' must be an int, float, bool, str, Literal or tuple"
            )


@functools.cache
def kinds_in(source: Source) -> Kinds:
    module = types.ModuleType(f"cotsweep_code_{digest([source.name, source.text])}")
    sys.modules[module.__name__] = module  # dataclasses look their annotations up here
    linecache.cache[source.name] = (0, None, source.text.splitlines(keepends=True), source.name)
    try:
        exec(compile(source.text, source.name, "exec"), vars(module))
    except Exception as error:
        raise InputError(source.explain(error)) from None
    kinds: dict[str, dict[str, Any]] = {prefix: {} for prefix in BUILT_IN}
    for plugin in vars(module).values():
        if isinstance(plugin, type) and issubclass(plugin, Plugin) and "kind" in vars(plugin):
            where = f"{source.name}: {plugin.__name__}"
            if plugin.kind in BUILT_IN[plugin.prefix] or plugin.kind in kinds[plugin.prefix]:
                raise InputError(f"{where}: the kind '{plugin.kind}' is taken")
            _check_fields(plugin, where)
            plugin.source = source
            kinds[plugin.prefix][plugin.kind] = plugin
    if not any(kinds.values()):
        raise InputError(
            f'{source.name} defines no cotsweep.Task or cotsweep.Backbone with a kind = "name"'
        )
    return kinds
