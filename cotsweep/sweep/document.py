"""YAML as plain nodes that know their line. Scalars stay text: fields read them by type."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, NoReturn

import yaml

from cotsweep.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
PLAIN_TYPES = ("str", "int", "float", "bool", "seq", "map")
HARMLESS_TAGS = {f"tag:yaml.org,2002:{name}" for name in PLAIN_TYPES}
NULLS = ("", "~", "null", "Null", "NULL")


class Place(NamedTuple):
    source: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source

    def refuse(self, message: str) -> NoReturn:
        raise InputError(f"{self}: {message}") from None


@dataclass
class Node:
    value: "str | list[Node] | dict[str, Node] | None"
    place: Place  # for a mapping's value, the line of its key
    size: int = 1  # characters, with aliases expanded

    def mapping(self, what: str) -> "dict[str, Node]":
        if self.value is not None and not isinstance(self.value, dict):
            self.place.refuse(f"{what} must be a mapping of 'key: value' lines")
        return self.value or {}

    def text(self, what: str) -> str:
        if not isinstance(self.value, str):
            self.place.refuse(
                f"{what} {'needs a value' if self.value is None else 'takes one value'}"
            )
        return self.value

    def items(self) -> "list[Node]":
        """A value that is not a list is a list of one."""
        return self.value if isinstance(self.value, list) else [self]


def _decode(data: bytes, place: Place) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        Place(place.source, line).refuse("this is not UTF-8 or UTF-16 text; save the file as UTF-8")


def read_file(path: Path) -> Node:
    place = Place(str(path))
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        place.refuse(f"cannot read the file: {error.strerror}")
    if len(data) > MAX_BYTES:
        place.refuse("the file is over the limit of 1 MB")
    # Text pasted from a web page is often indented with no-break spaces.
    return parse(_decode(data, place).replace("\u00a0", " "), place.source)


def parse(text: str, source: str, numbered: bool = True) -> Node:
    try:
        return _Builder(yaml.parse(text, LOADER), source, numbered).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        written = "".join(text.splitlines()[line : line + 1])
        tabbed = "\t" in written[: len(written) - len(written.lstrip())]
        quoted = (
            f"{error.problem}, in '{written.strip()[:60]}'" if written.strip() else error.problem
        )
        problem = "a tab is used for indentation; use spaces" if tabbed else quoted
        Place(source, numbered * (line + 1)).refuse(f"not valid YAML: {problem}")
    except yaml.YAMLError as error:
        Place(source).refuse(f"not valid YAML: {str(error).splitlines()[0]}")


class _Builder:
    """Builds nodes from the parser's events, so that no tag is ever constructed."""

    def __init__(self, events: Iterator[yaml.Event], source: str, numbered: bool) -> None:
        self.events, self.source, self.numbered = events, source, numbered
        self.anchors: dict[str, Node] = {}

    def document(self) -> Node:
        starts = (event for event in self.events if isinstance(event, yaml.DocumentStartEvent))
        roots = [self.node(next(self.events), 0) for _ in starts]
        written = [root for root in roots if root.value is not None]
        if len(written) > 1:
            written[1].place.refuse("a second YAML document starts here; a file holds one sweep")
        return written[0] if written else Node(None, Place(self.source, int(self.numbered)))

    def node(self, event: yaml.Event, depth: int) -> Node:
        assert isinstance(event, yaml.NodeEvent) and event.start_mark is not None
        place = Place(self.source, self.numbered * (event.start_mark.line + 1))
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                place.refuse(f"the alias *{event.anchor} has no finished anchor before it")
            return self.anchors[event.anchor]
        if (tag := getattr(event, "tag", None)) and tag not in HARMLESS_TAGS:
            place.refuse(f"the tag '{tag}' is not allowed: sweep files hold only data")
        if depth > MAX_DEPTH:
            place.refuse(f"nesting is over the limit of {MAX_DEPTH} levels")
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and event.value in NULLS
            node = Node(None if is_null else event.value, place, len(event.value) + 1)
        else:
            children = []
            while not isinstance(child := next(self.events), yaml.CollectionEndEvent):
                children.append(self.node(child, depth + 1))
            is_list = isinstance(event, yaml.SequenceStartEvent)
            size = 1 + sum(child.size for child in children)
            if size > MAX_BYTES:
                place.refuse("aliases expand past the limit of 1 MB")
            node = Node(children if is_list else _pair_up(children), place, size)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node


def _pair_up(children: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        name = key.text("a key").strip()
        if name in own:
            key.place.refuse(f"'{name}' is given twice, also on line {own[name].place.line}")
        own[name] = Node(value.value, key.place, value.size)
    merged: dict[str, Node] = {}
    if "<<" in own:
        for source in reversed(own.pop("<<").items()):
            merged |= source.mapping("what '<<' merges")
    return merged | own
