"""Runs a figure's script on a sweep's rows, and stores the PNG, the PDF and the CSV."""

import importlib.util
import io
from types import ModuleType

import pandas as pd
from matplotlib.figure import Figure

from cotsweep.report.plots import draw, generic
from cotsweep.report.plots.style import TUNED_NOTE, themed
from cotsweep.report.selection import Mismatch, Selection
from cotsweep.store import Store
from cotsweep.system import bundled


def script(name: str | None) -> ModuleType:
    if name not in bundled.figure_names():
        return generic
    spec = importlib.util.spec_from_file_location(name, bundled.folder("analysis") / f"{name}.py")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def caption(run: Selection) -> str:
    rows = run.risks.drop_duplicates(["trial", "eval"])
    models = rows[rows["predictor"] == "model"]

    def values(frame: pd.DataFrame, column: str) -> str:
        return ", ".join(f"{value:,.0f}" for value in sorted(frame[column].unique()))

    scale = run.request.stamp[0].upper() + run.request.stamp[1:]
    prompts, over_prompts = f"{values(rows, 'eval.prompts')} prompts", "bands: 95% over prompts"
    if models.empty:
        return f"{scale}. Nothing is trained; {prompts}; {over_prompts}."
    seeds = models["seed"].nunique()
    bands = f"one seed; {over_prompts}" if seeds == 1 else f"bands span {seeds} seeds"
    tuned = TUNED_NOTE * bool((models["model.init"] == "tuned").any())
    training = (
        f"{values(models, 'train.steps')} steps of {', '.join(models['train.optimizer'].unique())}"
    )
    return f"{scale}. {training}; {prompts}; {bands}.{tuned}"


def save(store: Store, name: str, figure: Figure, data: pd.DataFrame) -> str:
    """Returns the PNG's name within the folder."""
    for suffix, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
        buffer = io.BytesIO()
        figure.savefig(buffer, format=suffix, dpi=130, metadata=metadata)
        store.files.write(f"figures/{name}.{suffix}", buffer.getvalue())
    numbers = data.drop(columns=["color", "dash"], errors="ignore")
    store.files.write(f"figures/{name}.csv", numbers.to_csv(index=False).encode())
    return f"figures/{name}.png"


def render(run: Selection) -> tuple[str, str]:
    """The PNG's name, and a note if the sweep does not fit its own figure."""
    module, note = script(run.request.figure), ""
    try:
        data = module.data(run)
    except Mismatch as mismatch:
        note = (
            f"{run.request.figure} does not fit this sweep ({mismatch}), so a general plot is drawn"
        )
        module, data = generic, generic.data(run)
    with themed():
        figure = module.draw(data)
        draw.stamp(figure, caption(run))
        return save(run.store, run.request.slug, figure, data), note
