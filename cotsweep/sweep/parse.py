"""A sweep file and those that it includes, as layers of axes."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cotsweep.config.registry import DEFAULT_KINDS, Registry, kinds_in
from cotsweep.config.source import read_source
from cotsweep.errors import InputError, suggestion
from cotsweep.sweep import document
from cotsweep.sweep.document import Node, Place
from cotsweep.sweep.grids import Axis, Grid
from cotsweep.sweep.keys import ConfigSchema
from cotsweep.sweep.names import SHAPE
from cotsweep.system import bundled

LAYER_KEYS = ("set", "grid", "exclude", "seeds")
FILE_KEYS = (
    *("include", "at_scale", "code", "figure", "claims"),
    *(*LAYER_KEYS, "scales", "pin", "search", "sweeps"),
)
MAX_FILES = 200


@dataclass
class Layer:
    """What one file, or one scale of it, says."""

    fixed: Grid
    grids: list[Grid]
    seeds: Grid
    excludes: list[Grid]
    within: "list[Layer]" = field(default_factory=list)  # the layers that it was written on top of
    of_scale: bool = False


@dataclass
class SweepFile:
    path: Path
    layers: list[Layer] = field(default_factory=list)
    scales: dict[str, list[Layer]] = field(default_factory=dict)
    pins: Grid = field(default_factory=list)
    search: dict[str, Node] = field(default_factory=dict)  # read once `--set` has had its say
    figure: str | None = None  # a bundled one
    figure_script: Path | None = None  # or the user's own
    claims: list[Path] = field(default_factory=list)
    members: "list[SweepFile]" = field(default_factory=list)
    keys: ConfigSchema = field(default_factory=ConfigSchema)
    reads: list[Path] = field(default_factory=list)  # every file that it took to read this one
    named: list[Path] = field(default_factory=list)  # every script in those, even if replaced

    @property
    def scripts(self) -> list[Path]:
        """Its own figure and claims. They are not `reads`, since no result depends on them."""
        return list(dict.fromkeys(filter(None, [self.figure_script, *self.claims])))


def _check_keys(mapping: dict[str, Node], allowed: tuple[str, ...]) -> None:
    for key, node in mapping.items():
        if key not in allowed:
            misplaced = any(key in (known, known.split(".")[0]) for known in ConfigSchema().known())
            hint = "put it under 'set' or 'grid'" if misplaced else suggestion(key, allowed)
            node.place.refuse(
                f"unknown key '{key}': {'did you mean seeds?' if key == 'seed' else hint}"
            )


def _split_numbers(node: Node) -> Node:
    """Reads `0,1,2` or `0 1 2` as a list. With a part such as `000`, it may be one number."""
    number = r"(0|[1-9]\d*)"
    if isinstance(node.value, str) and re.fullmatch(rf"{number}([, ]+{number})+,?", node.value):
        return Node([Node(part, node.place) for part in re.findall(r"\d+", node.value)], node.place)
    return node


def _axis(names: tuple[str, ...], node: Node, swept: bool, keys: ConfigSchema) -> Axis:
    """`model.size` becomes the three keys that it stands for."""
    label = ", ".join(names)
    if (swept and label == "seed") or label == "task.widths":
        node = _split_numbers(node)
    rows = node.items() if swept else [node]
    flat = not any(isinstance(row.value, list) for row in rows)
    if swept and (not rows or node.value is None):
        node.place.refuse(f"'{label}' has no values")
    if flat and (len(names) > 1 or keys.takes_list(names[0])):
        rows = [node]
    values = []
    for row in rows:
        cells = row.items() if len(names) > 1 else [row]
        if len(cells) != len(names):
            row.place.refuse(f"'{label}' needs {len(names)} values in each row, not {len(cells)}")
        if (
            not swept
            and len(names) == 1
            and isinstance(row.value, list)
            and not keys.takes_list(label)
        ):
            row.place.refuse(
                f"{label} takes one value here; to sweep it, put the list under 'grid'"
            )
        read = {name: keys.read(name, cell) for name, cell in zip(names, cells, strict=True)}
        size = dict(zip(SHAPE, read.pop("model.size", ()), strict=False))
        values.append(size | read)
    rows_once = dict.fromkeys(tuple(row.values()) for row in values)
    return Axis(tuple(values[0]), tuple(rows_once), node.place, swept)


def read_axes(node: Node, what: str, swept: bool, keys: ConfigSchema) -> Grid:
    seen: dict[str, Place] = {}
    written = list(keys.flatten(node, f"'{what}'"))
    for names, child in written:
        for name in names:
            if name in seen:
                child.place.refuse(f"'{name}' is given twice, also on line {seen[name].line}")
            seen[name] = child.place
    if "task.widths" in seen and seen.keys() & {"task.k", "task.depth"}:
        seen["task.widths"].refuse(
            "task.widths stands for task.k and task.depth; give one or the other"
        )
    axes = []
    for names, child in sorted(
        written, key=lambda pair: not {"task.kind", "backbone.kind"} & {*pair[0]}
    ):
        # A field written beside the shorthand `model.size` wins over it.
        axes += _axis(names, child, swept, keys).without(seen.keys() - set(names))
    return axes


def _grids(node: Node | None, what: str, keys: ConfigSchema) -> list[Grid]:
    if node is None or (what == "exclude" and not node.value):
        return []
    if not node.value:
        node.place.refuse(f"'{what}' is empty")
    grids = [read_axes(item, what, swept=True, keys=keys) for item in node.items()]
    if what == "exclude" and not all(grids):
        node.place.refuse("an empty 'exclude' entry would exclude every trial")
    return grids


def _layer(mapping: dict[str, Node], within: list[Layer], keys: ConfigSchema) -> Layer:
    layer = Layer(
        fixed=read_axes(mapping["set"], "set", swept=False, keys=keys) if "set" in mapping else [],
        grids=_grids(mapping.get("grid"), "grid", keys),
        seeds=[_axis(("seed",), mapping["seeds"], swept=True, keys=keys)]
        if "seeds" in mapping
        else [],
        excludes=_grids(mapping.get("exclude"), "exclude", keys),
        within=list(within),
    )
    for axis in (axis for grid in [layer.fixed, *layer.grids] for axis in grid):
        if layer.seeds and "seed" in axis.keys:
            axis.place.refuse(f"'seed' is given twice, also on line {layer.seeds[0].place.line}")
    return layer


def _bind_to_task(scale: Layer) -> Layer:
    """A scale's task fields are for the task that it was written beside, not for a later one."""
    kinds = {DEFAULT_KINDS["task"]}
    for layer in [*scale.within, scale]:
        for axis in (axis for grid in [layer.fixed, *layer.grids] for axis in grid):
            if "task.kind" in axis.keys:
                found = {row[axis.keys.index("task.kind")] for row in axis.rows}
                kinds = found | kinds if axis.swept and len(layer.grids) > 1 else found

    def bound(grid: Grid) -> Grid:
        return [a if "task.kind" in a.keys else replace(a, for_kind=min(kinds)) for a in grid]

    if len(kinds) > 1:
        return scale
    return replace(scale, fixed=bound(scale.fixed), grids=[bound(grid) for grid in scale.grids])


def _fix_scale(sweep: SweepFile, node: Node) -> None:
    """Takes one scale of the included files for good, so that the machine chooses none."""
    if (name := node.text("at_scale")) not in sweep.scales:
        hint = suggestion(name, sweep.scales) if sweep.scales else "they have no scales"
        node.place.refuse(f"at_scale: the included files have no scale '{name}': {hint}")
    sweep.layers += sweep.scales[name]
    sweep.scales = {}


class _Reader:
    def __init__(self) -> None:
        self.open_files: list[Path] = []
        self.reads: list[Path] = []
        self.scripts: list[Path] = []

    def _path(self, written: str) -> Path:
        return self.open_files[-1].parent / os.path.expanduser(written.replace("\\", "/"))

    def referenced(self, node: Node, what: str) -> SweepFile:
        path = self._path(written := node.text(what))
        if not path.is_file():
            if written not in bundled.sweep_names():
                node.place.refuse(f"{what}: there is no file '{path}'{bundled.hint(written)}")
            path = bundled.sweep_path(written)
        if any(path.samefile(opened) for opened in self.open_files):
            circle = " -> ".join(file.name for file in [*self.open_files, path])
            node.place.refuse(f"{what} is circular: {circle}")
        if len(self.reads) >= MAX_FILES:
            node.place.refuse(f"{what} reads over the limit of {MAX_FILES} files")
        return self.read(path)

    def read(self, path: Path) -> SweepFile:
        root = document.read_file(path)
        mapping = root.mapping("a sweep file")
        if not mapping:
            root.place.refuse("the file is empty; a sweep needs at least a 'grid' or a 'set'")
        _check_keys(mapping, FILE_KEYS)
        self.open_files.append(path)
        first_read = len(self.reads)
        self.reads.append(path)
        sweep = (
            self._collection(path, mapping) if "sweeps" in mapping else self._single(path, mapping)
        )
        self.open_files.pop()
        sweep.reads, sweep.named = self.reads[first_read:], list(self.scripts)
        return sweep

    def _code(self, node: Node) -> Registry:
        self.reads.append(self._path(node.text("code")))
        try:
            return kinds_in(read_source(self.reads[-1]))
        except InputError as error:
            node.place.refuse(f"code: {error}")

    def _script(self, node: Node, what: str) -> Path:
        try:
            read_source(path := self._path(node.text(what)))
        except InputError as error:
            node.place.refuse(f"{what}: {error}")
        self.scripts.append(path)
        return path

    def _figure(self, node: Node) -> tuple[str | None, Path | None]:
        name = None if node.value is None else node.text("figure")
        if name and name.endswith(".py"):
            return None, self._script(node, "figure")
        if name and name not in (names := bundled.figure_names()):
            hint = f"{suggestion(name, names)} (a script of your own ends in .py)"
            node.place.refuse(f"unknown figure '{name}': {hint}")
        return name, None

    def _collection(self, path: Path, mapping: dict[str, Node]) -> SweepFile:
        for key in mapping.keys() - {"sweeps"}:
            mapping[key].place.refuse(
                f"'{key}' cannot stand beside 'sweeps', whose files resolve alone"
            )
        members = [self.referenced(item, "sweeps") for item in mapping["sweeps"].items()]
        if not members:
            mapping["sweeps"].place.refuse("'sweeps' has no values")
        return SweepFile(
            path, members=[leaf for member in members for leaf in member.members or [member]]
        )

    def _single(self, path: Path, mapping: dict[str, Node]) -> SweepFile:
        sweep = SweepFile(path)
        for item in mapping["include"].items() if "include" in mapping else []:
            included = self.referenced(item, "include")
            if included.members:
                item.place.refuse(f"include: '{item.value}' lists sweeps; name it under 'sweeps'")
            sweep.keys = sweep.keys.extended(included.keys.kinds, item.place)
            sweep.layers += included.layers
            sweep.pins += included.pins
            sweep.search |= included.search
            if included.figure or included.figure_script:
                sweep.figure, sweep.figure_script = included.figure, included.figure_script
            sweep.claims += included.claims
            for name, layers in included.scales.items():
                sweep.scales.setdefault(name, []).extend(layers)
        if "at_scale" in mapping:
            _fix_scale(sweep, mapping["at_scale"])
        for item in mapping["code"].items() if "code" in mapping else []:
            sweep.keys = sweep.keys.extended(self._code(item), item.place)
        sweep.layers.append(_layer(mapping, sweep.layers, sweep.keys))
        for name, node in (
            mapping["scales"].mapping("'scales'") if "scales" in mapping else {}
        ).items():
            _check_keys(body := node.mapping(f"the scale '{name}'"), LAYER_KEYS)
            earlier = sweep.scales.setdefault(name, [])
            layer = _layer(body, sweep.layers + earlier, sweep.keys)
            earlier.append(_bind_to_task(replace(layer, of_scale=True)))
        if "pin" in mapping:
            sweep.pins += read_axes(mapping["pin"], "pin", swept=False, keys=sweep.keys)
        if "search" in mapping:  # an empty one switches an included search off
            own = mapping["search"].mapping("'search'")
            sweep.search = sweep.search | own if own else {}
        if "figure" in mapping:
            sweep.figure, sweep.figure_script = self._figure(mapping["figure"])
        if "claims" in mapping:  # like `figure`, it takes the place of the included files'
            items = mapping["claims"].items() if mapping["claims"].value else []
            sweep.claims = [self._script(item, "claims") for item in items]
        return sweep


def read_sweep(path: Path) -> SweepFile:
    return _Reader().read(path)


def read_overrides(settings: Sequence[str], keys: ConfigSchema) -> Grid:
    """The axes of `--set key=value` options, in order."""
    axes = []
    for setting in settings:
        source = f"--set {setting}"
        key, equals, value = setting.partition("=")
        if not equals:
            Place(source).refuse("expected key=value, such as --set train.steps=1000")
        node = document.parse(value, source, numbered=False)
        axes += read_axes(
            Node({key: node}, node.place), "--set", swept=key.strip() == "seeds", keys=keys
        )
    return axes
