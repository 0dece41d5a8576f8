"""Runs a figure's script on a sweep's rows, and stores the PNG, the PDF and the CSV."""

import importlib.util
import io
import re
from pathlib import Path
from types import ModuleType

import pandas as pd
from matplotlib.figure import Figure

from cotsweep.config.source import read_source
from cotsweep.errors import InputError, StorageError
from cotsweep.report.plots import draw, generic, search
from cotsweep.report.plots.captions import absent, caption, scale_text
from cotsweep.report.plots.style import themed
from cotsweep.report.scripts import scripts_of
from cotsweep.report.selection import Mismatch, Selection
from cotsweep.store import Store
from cotsweep.system import bundled


def script(name: str | None) -> ModuleType:
    """The module of `analysis/` that draws this figure, or else the general plot's."""
    if name not in bundled.figure_names():
        return generic
    spec = importlib.util.spec_from_file_location(name, bundled.folder("analysis") / f"{name}.py")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def save(store: Store, name: str, figure: Figure, data: pd.DataFrame) -> str:
    """Writes the PNG, the PDF and the CSV. Returns the PNG's name within the folder."""
    for suffix, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
        buffer = io.BytesIO()
        figure.savefig(buffer, format=suffix, dpi=130, metadata=metadata)
        store.files.write(f"figures/{name}.{suffix}", buffer.getvalue())
    numbers = data.drop(columns=["color", "dash"], errors="ignore")
    store.files.write(f"figures/{name}.csv", numbers.to_csv(index=False).encode())
    return f"figures/{name}.png"


def _nothing_to_draw() -> tuple[Figure, pd.DataFrame]:
    figure = Figure(figsize=(5.55, 1))
    figure.suptitle("No curve to draw", x=0.018, y=0.9, ha="left", weight="bold", size=11)
    return figure, pd.DataFrame(columns=["panel", "series", "x", "risk", "low", "high", "seeds"])


def _drawn(module: ModuleType, run: Selection) -> tuple[Figure, pd.DataFrame]:
    data = module.data(run)
    return module.draw(data), data


def _drawn_by_user(path: Path, run: Selection) -> tuple[Figure, pd.DataFrame]:
    source = read_source(path)
    module = source.run(path)
    if not (hasattr(module, "data") and hasattr(module, "draw")):
        raise InputError(f"{path.name} needs data(run) and draw(data), as in analysis/fig4.py")
    try:
        figure, data = _drawn(module, run)
    except (Mismatch, StorageError):
        raise
    except Exception as error:
        raise InputError(source.explain(error)) from None
    if not (isinstance(figure, Figure) and isinstance(data, pd.DataFrame)):
        raise InputError(f"{path.name}: data must return a DataFrame, and draw a Figure")
    return figure, data


def _render_risks(run: Selection, given: Path | None) -> tuple[str, str]:
    own, sound, name = scripts_of(run), run.without_diverged(), run.request.slug
    path, warning = given or own.figure, absent(run)
    notes = list(filter(None, [warning, own.problem]))
    is_its_own = given and own.figure and given.resolve() == own.figure.resolve()
    if given and not is_its_own and given.stem != run.request.figure:
        name += "-" + re.sub(r"[^\w-]+", "_", given.stem, flags=re.ASCII)
    if not sound.has_curves:
        figure, data = _nothing_to_draw()
    else:
        try:
            bundled_script = script(run.request.figure)
            figure, data = _drawn_by_user(path, sound) if path else _drawn(bundled_script, sound)
        except Mismatch as mismatch:
            figure, data = _drawn(generic, sound)
            misfit = f"{path.name if path else run.request.figure} does not fit this sweep"
            notes.append(f"{misfit} ({mismatch}), so a general plot is drawn")
        draw.share_axes(figure)
    draw.stamp(figure, caption(sound, sound.tables_read), warning)
    numbers = data.assign(note=warning) if warning else data
    return save(run.store, name, figure, numbers), " ".join(notes)


def render_all(run: Selection, script: Path | None = None) -> tuple[list[str], str]:
    """Draws the sweep's figure, or `script`'s, and its search's.

    Returns the PNGs' names and `render`'s note. A fault in a user's script raises `InputError`.
    """
    names, note = [], ""
    with themed():
        if run.request.trials or not run.search:
            name, note = _render_risks(run, script)
            names.append(name)
        if run.search:
            data = search.data(run.search)
            figure = search.draw(data) if len(data) else _nothing_to_draw()[0]
            draw.stamp(figure, f"{scale_text(run)} {search.caption(run.search)}")
            names.append(save(run.store, f"{run.request.slug}-search", figure, data))
    return names, note


def render(run: Selection) -> tuple[str, str]:
    """The first PNG's name, and a note on what it lacks or on why it is the general plot."""
    names, note = render_all(run)
    return names[0], note
