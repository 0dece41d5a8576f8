"""`cotsweep run` and `cotsweep eval`: do what is missing, then summarise and draw."""

import dataclasses
import importlib.util
from collections.abc import Mapping, Sequence
from pathlib import Path

from cotsweep.cli import output
from cotsweep.cli.display import Display
from cotsweep.engine.execute import execute
from cotsweep.engine.outcome import Outcome
from cotsweep.engine.runners.context import Limits
from cotsweep.engine.trackers import observers_for
from cotsweep.errors import InputError, suggestion
from cotsweep.store import Store
from cotsweep.store.layout import BadFile
from cotsweep.store.overrides import as_list
from cotsweep.sweep import load_sweeps
from cotsweep.sweep.write import file_for_mapping

OPTIONS = ("results", "scale", "set", "runner", "address", "train", "track", "compile")


def _finish(store: Store, outcome: Outcome) -> None:
    if outcome.interrupted:
        print("Interrupted. Progress is in checkpoints: run the same command to go on.")
        return
    from cotsweep.report.tables import summary

    try:
        print(f"\n{summary(store, outcome.requests)}")
    except BadFile as error:
        print(f"\nThere is no summary: {error}")
    for cause in dict.fromkeys(outcome.failed.values()):
        first, *others = (outcome.names[j] for j, why in outcome.failed.items() if why == cause)
        print(f"failed: {first}{f' and {len(others):,} more' if others else ''}: {cause}")
    print()
    if importlib.util.find_spec("seaborn"):
        from cotsweep.cli.figures import redraw

        outcome.figures, incomplete = redraw(store, outcome.requests)
    else:
        incomplete = ["Nothing is drawn without seaborn; run 'cotsweep figures' where it is."]
    for message in incomplete:
        print(message)
    print(f"Data:   {store.files.describe('risks')}")
    if any(not cause.startswith("diverged") for cause in outcome.failed.values()):
        print(f"The same command retries what failed. Details: {store.command('status')}")


def _limits(given: Mapping[str, float | None]) -> Limits:
    known = [field.name for field in dataclasses.fields(Limits)]
    for name, value in given.items():
        if name not in known:
            raise InputError(
                f"run has no argument '{name}': {suggestion(name, [*OPTIONS, *known])}"
            )
        if not isinstance(value, int | float | None):
            raise InputError(f"{name} must be a number, not {value!r}")
    return Limits(**{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]


def run(
    *sweeps: str | Path | Mapping[str, object],
    results: str | Path = "results",
    scale: str | None = None,
    set: Sequence[str] | Mapping[str, object] | None = None,
    runner: str = "tune",
    address: str | None = None,
    train: bool = True,
    track: str | Sequence[str] | None = None,
    compile: bool = True,
    **limits: float | None,
) -> Outcome:
    """Trains what the sweeps lack, evaluates it and draws their figures.

    A sweep is a file, a bundled name, or a mapping with a file's keys. The other arguments are the
    command's options; `set` may also be a mapping. With `train=False` it is `cotsweep eval`. Bad
    input raises `InputError`; trials that fail are listed in the outcome.
    """
    checked = _limits(limits | {"compile": bool(compile)})
    if runner not in ("tune", "local") or (address and runner == "local"):
        raise InputError("--runner must be 'tune' or 'local', and only 'tune' takes an --address")
    if not sweeps or not all(isinstance(sweep, str | Path | Mapping) for sweep in sweeps):
        raise InputError("name one or more sweeps, each as an argument of its own, such as 'fig4'")
    files = [file_for_mapping(s) if isinstance(s, Mapping) else s for s in sweeps]
    overrides, trackers = (
        as_list(set or ()),
        [track] if isinstance(track, str) else [*(track or ())],
    )
    with output.safe_streams():
        if address and address.startswith(("http://", "https://")):
            from cotsweep.cli.submit import submit

            load_sweeps(files, scale, overrides)  # bad input is refused here, before it travels
            verb = "run" if train else "eval"
            status = submit(verb, files, str(results), scale, overrides, checked, address, trackers)
            return Outcome(job_status=status, results=str(results))
        store, display = Store(results), Display()
        outcome = execute(
            files,
            store,
            [display, *observers_for(trackers, store, display.note)],
            scale=scale,
            overrides=overrides,
            runner=runner,
            address=address,
            train=train,
            limits=checked,
        )
        _finish(store, outcome)
    return outcome
