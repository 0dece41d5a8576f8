"""`cotsweep best`: each cell's winner of a search. It trains nothing."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from cotsweep.cli import console
from cotsweep.engine.plan import RunPlan
from cotsweep.engine.records import scale_last_run
from cotsweep.engine.runners.context import this_machine
from cotsweep.engine.search.standings import Standing, values_text
from cotsweep.errors import InputError
from cotsweep.report.tables import summary
from cotsweep.store import Store
from cotsweep.sweep.parse import read_sweep
from cotsweep.sweep.write import text_for_jobs

HEADER = "# The winners of a search, written by `cotsweep best`"


def _row(standing: Standing) -> dict[str, object]:
    leader, states = standing.leader, [sample.state for sample in standing.samples.values()]
    return {
        "cell": standing.cell.name,
        "finished": standing.winner is not None,
        "samples": {state: states.count(state) for state in dict.fromkeys(states)},
        "metric": standing.cell.search.metric.name,
        "validation_score": leader and leader.score,
        "values": leader and leader.values,
        "trials": leader and leader.trials,
    }


def _write(plan: RunPlan, path: Path) -> None:
    if path.exists() and not (path.is_file() and path.read_bytes().startswith(HEADER.encode())):
        raise InputError(f"'{path}' exists, and `cotsweep best` did not write it; name another")

    def beside(files: Iterable[Path]) -> list[str]:
        return [*dict.fromkeys(os.path.relpath(f.resolve(), path.resolve().parent) for f in files)]

    code = beside(file for sweep in plan.sweeps for file in sweep.reads if file.suffix == ".py")
    first = read_sweep(plan.sweeps[0].path)
    figure = beside([first.figure_script])[0] if first.figure_script else first.figure
    text = text_for_jobs(plan.jobs, code, figure, beside(first.claims))
    try:
        path.write_text(f"{HEADER} for {plan.sweeps[0].name}.\n{text}", encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write '{path}': {error.strerror}") from None


def best(
    sweeps: Sequence[str],
    results: str,
    scale: str | None,
    overrides: Sequence[str],
    as_json: bool,
    write: str | None,
) -> int:
    store = Store(results).require()
    plan = RunPlan(
        sweeps, store, scale or scale_last_run(store, sweeps), overrides, [this_machine()]
    )
    if plain := [sweep.name for sweep in plan.sweeps if not sweep.cells]:
        raise InputError(f"{plain[0]} has no search; 'cotsweep table' compares a grid's trials")
    requests = [store.placed(plan.request(sweep)) for sweep in plan.sweeps]
    commands = "; ".join(request.command(store.files.label) for request in requests)
    unfinished = [one.cell.name for one in plan.standings if not one.winner]
    if unfinished and (write or not any(one.leader for one in plan.standings)):
        raise InputError(f"'{unfinished[0]}' has no winner yet. Finish the search with: {commands}")
    if write:
        _write(plan, Path(write).expanduser())
    if as_json:
        print(json.dumps({"cells": [_row(one) for one in plan.standings]}))
        return 0
    rows = []
    for one in plan.standings:
        states = [sample.state for sample in one.samples.values()]
        tally = ", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states))
        found = ["", "", ""]
        if leader := one.leader:
            found = [leader.trials[0][:8], values_text(leader.values), f"{leader.score:.4f}"]
        rows.append([one.cell.name + ("" if one.winner else " (so far)"), *found, tally])
    metric = plan.standings[0].cell.search.metric.name
    print(console.table(("cell", "id", "winner", f"validation {metric}", "samples"), rows))
    if unfinished:
        print(f"\nFinish the search with: {commands}")
    elif reported := summary(store, requests):
        confirm = plan.standings[0].cell.search.options.confirm
        seeds = console.count(confirm, "fresh seed") if confirm else "the seeds that picked them"
        print(f"\nValidation scores are flattered by the picking. On other prompts, and {seeds}:")
        print(reported)
    if write:
        print(f"\nWrote {write}")
    return 0
