"""`cotsweep run` and `cotsweep eval`: do what is missing, then summarise and draw."""

import dataclasses
import importlib.util
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from cotsweep.cli import console, output
from cotsweep.cli.display import Display
from cotsweep.config.settings import EvalConfig
from cotsweep.engine.execute import Outcome, execute
from cotsweep.engine.plan import RunPlan
from cotsweep.engine.runners.context import Limits
from cotsweep.errors import InputError, suggestion
from cotsweep.store import Store
from cotsweep.sweep import load_sweeps
from cotsweep.sweep.names import value_text

SUMMARY_ROWS = 60
OPTIONS = ("results", "scale", "set", "runner", "address", "train", "track", "compile")


def _summarise(plan: RunPlan, outcome: Outcome) -> None:
    contents = plan.store.contents()
    finished = [job for job in plan.jobs if not contents.missing(job)]
    pairs = [(job, settings) for job in finished for settings in job.evals]
    rows = []
    for job, settings in pairs[:SUMMARY_ROWS]:
        fields = [f for f in EvalConfig.fields() if len({e.config[f] for e in job.evals}) > 1]
        risks = plan.store.read_table("risks", [f"{job.id}-{settings.id}"]).to_pylist()
        curve = [row for row in risks if row["probe"] == "composed"]
        mean = statistics.fmean(row["risk"] for row in curve[1:])
        name = " ".join([plan.names[job.id], *(f"{f}={settings.config[f]}" for f in fields)])
        state = "new" if job.id in outcome.worked_on else "stored"
        at_end = f"{curve[-1]['risk']:.3f} ± {curve[-1]['stderr']:.3f}"
        rows.append((job.id[:8], name, state, f"{mean:.3f}", at_end))
    if rows:
        print("\n" + console.table(("id", "trial", "", "mean risk", "risk at N"), rows))
    if len(pairs) > SUMMARY_ROWS:
        print(f"... and {len(pairs) - SUMMARY_ROWS:,} more")
    for job_id, cause in outcome.failed.items():
        print(f"failed: {plan.names[job_id]}: {cause}")


def _finish(plan: RunPlan, outcome: Outcome) -> None:
    if outcome.interrupted:
        print("Interrupted. Progress is in checkpoints: run the same command to go on.")
        return
    _summarise(plan, outcome)
    print()
    if importlib.util.find_spec("seaborn"):
        from cotsweep.cli.figures import redraw

        outcome.figures, incomplete = redraw(plan.store, outcome.requests)
    else:
        incomplete = ["Nothing is drawn without seaborn; run 'cotsweep figures' where it is."]
    for message in incomplete:
        print(message)
    print(f"Data:   {plan.store.files.describe('risks')}")
    if any(not cause.startswith("diverged") for cause in outcome.failed.values()):
        print(f"The same command retries what failed. Details: {plan.store.command('status')}")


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
    *sweeps: str | Path,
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

    The arguments are the command's options; `set` may also be a mapping. With `train=False` it is
    `cotsweep eval`. Bad input raises `InputError`; trials that fail are listed in the outcome.
    """
    checked = _limits(limits)
    if runner not in ("tune", "local") or (address and runner == "local"):
        raise InputError("--runner must be 'tune' or 'local', and only 'tune' takes an --address")
    if not sweeps or not all(isinstance(sweep, str | Path) for sweep in sweeps):
        raise InputError("name one or more sweeps, each as an argument of its own, such as 'fig4'")
    pairs = [f"{k}={value_text(v)}" for k, v in set.items()] if isinstance(set, Mapping) else set
    overrides = [pairs] if isinstance(pairs, str) else list(pairs or ())
    with output.safe_streams():
        if address and address.startswith(("http://", "https://")):
            from cotsweep.cli.submit import submit

            load_sweeps(sweeps, scale, overrides)  # bad input is refused here, before it travels
            verb = "run" if train else "eval"
            status = submit(verb, sweeps, str(results), scale, overrides, checked, address)
            return Outcome(job_status=status, results=str(results))
        plan, outcome = execute(
            sweeps,
            Store(results),
            [Display()],
            scale=scale,
            overrides=overrides,
            runner=runner,
            address=address,
            train=train,
            limits=checked,
        )
        _finish(plan, outcome)
    return outcome
