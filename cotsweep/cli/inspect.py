"""`cotsweep inspect`: a stored model's attention by role, and linear probes of its layers."""

import re
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from cotsweep.config.settings import EvalConfig
from cotsweep.engine.plan import RunPlan
from cotsweep.engine.records import scale_last_run
from cotsweep.engine.runners.context import this_machine
from cotsweep.engine.worker import saved
from cotsweep.errors import InputError
from cotsweep.evaluation.inspection import Inspection
from cotsweep.evaluation.prompts import CHUNK, evaluation_chunks
from cotsweep.models.trial import Trial
from cotsweep.report.plots import draw, inside
from cotsweep.report.plots.captions import start_text
from cotsweep.report.plots.render import save
from cotsweep.report.plots.style import themed
from cotsweep.store import Store
from cotsweep.store.schemas import SCHEMAS

PROMPTS = 8 * CHUNK  # half fit the probes, and half score them
PIECE = 8  # prompts whose attention maps are in memory at once


def _inspect(store: Store, trial: Trial, name: str) -> str:
    model = saved.stored_model(store, trial)
    inspection = Inspection(model)
    settings = EvalConfig(prompts=PROMPTS, examples=trial.train.examples)
    for chunk, prompts in enumerate(evaluation_chunks(trial.task, settings)):
        for piece in zip(*(step.split(PIECE) for step in model.shown(prompts.true)), strict=True):
            inspection.add(list(piece), held_out=chunk % 2 == 1)
    frames = []
    found = {"attention": inspection.attention_rows(), "readouts": inspection.readout_rows()}
    for table, rows in found.items():
        labelled = pa.Table.from_pylist(
            [{"trial": trial.id, **row} for row in rows], SCHEMAS[table]
        )
        store.write_table(table, trial.id, labelled)
        frames.append(labelled.to_pandas())
    if not found["attention"]:
        print(f"note: '{name}' never calls scaled_dot_product_attention, so it has only probes")
    data = inside.data(frames[0], frames[1], trial.task.whole.layers[-1])
    scales = {r.stamp: None for r in store.requests() if any(t["id"] == trial.id for t in r.trials)}
    with themed():
        figure = inside.draw(data, f"Inside {name} ({trial.id[:8]})")
        method = f"{PROMPTS} prompts, queries from n = {(settings.examples + 1) // 2} on"
        method += "; probes scored on the held-out half"
        draw.stamp(figure, f"{next(iter(scales), 'stored')}; {method}.{start_text(trial)}")
        return save(store, f"inspect-{trial.id[:8]}", figure, data)


def inspect(names: Sequence[str], results: str, scale: str | None, overrides: Sequence[str]) -> int:
    store = Store(results).require()
    ids = [name for name in names if re.fullmatch("[0-9a-f]+", name) and not Path(name).exists()]
    chosen = {(trial := saved.find_trial(store, name)): trial.mode for name in ids}
    if sweeps := [name for name in names if name not in ids]:
        scale = scale or scale_last_run(store, sweeps)
        plan = RunPlan(sweeps, store, scale, overrides, [this_machine()])
        plan.refuse_untrained()
        chosen |= {job.trial: plan.names[job.id] for job in plan.jobs}
    if not chosen:
        raise InputError("these sweeps have no models to inspect")
    for trial, name in chosen.items():
        figure = store.files.describe(_inspect(store, trial, name))
        print(f"{name}: {figure} (and .pdf, .csv)", flush=True)
    print(f"Data: {store.files.describe('attention')} and {store.files.describe('readouts')}")
    return 0
