"""`cotsweep run` and `cotsweep eval`: do what is missing, then draw."""

import contextlib
import importlib.util
import signal
import statistics
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cotsweep.cli import console
from cotsweep.cli.display import Display
from cotsweep.config.settings import EvalConfig
from cotsweep.engine.plan import RunPlan
from cotsweep.engine.records import scale_last_run
from cotsweep.engine.runners import cluster as clusters
from cotsweep.engine.runners.context import Limits, RunContext, check_fits, place, this_machine
from cotsweep.errors import InputError
from cotsweep.models.backbone import Gpt2
from cotsweep.store import Request, Store
from cotsweep.sweep import load_sweeps
from cotsweep.sweep.jobs import Job
from cotsweep.sweep.names import value_text

SUMMARY_ROWS = 60


@dataclass
class Outcome:
    trials: list[str] = field(default_factory=list)  # every trial of the sweeps
    worked_on: list[str] = field(default_factory=list)  # those that this run finished
    failed: dict[str, str] = field(default_factory=dict)  # with their causes
    figures: list[str] = field(default_factory=list)
    interrupted: bool = False
    job_status: int = 0  # of a run at an http:// address, which tells nothing else

    @property
    def exit_status(self) -> int:
        return 130 if self.interrupted else 1 if self.failed else self.job_status


@contextlib.contextmanager
def _stopping_on_signals(orders: RunContext) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM asks trials to checkpoint; a further Ctrl-C does not wait."""

    def ask_to_stop(number: int, _: object) -> None:
        if orders.stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        orders.stop.set()

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    before = {number: signal.signal(number, ask_to_stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _execute(
    work: RunPlan, limits: Limits, runner: str, cluster: clusters.Cluster | None
) -> Outcome:
    display = Display(work)
    orders = RunContext(list(work.left), work.store, limits, display.report, display.note)
    with display.showing(), contextlib.ExitStack() as stack:
        stack.enter_context(_stopping_on_signals(orders))
        if runner == "local":
            from cotsweep.engine.runners.local import LocalRunner

            LocalRunner(orders).run()
        else:
            cluster = cluster or stack.enter_context(clusters.private_ray())
            from cotsweep.engine.runners.tune import run_on

            stack.enter_context(_stopping_on_signals(orders))  # again: Ray replaces the handlers
            run_on(cluster, orders)
    outcome = Outcome(interrupted=orders.stop.is_set())
    contents = work.store.contents()
    for job in work.left:
        if not contents.missing(job):
            outcome.worked_on += [job.id] * isinstance(job, Job)
        elif display.latest[job.id].cause or not outcome.interrupted:
            outcome.failed[job.id] = display.latest[job.id].cause or "it ended without its rows"
    return outcome


def _check_own_backbones(work: RunPlan) -> None:
    trials = (job.trial for job in work.left if isinstance(job, Job))
    own = {(t.backbone, t.model): t for t in trials if not isinstance(t.backbone, Gpt2)}
    for trial in own.values():
        from cotsweep.models.checks import check_backbone

        check_backbone(trial)


def _summarise(work: RunPlan, outcome: Outcome) -> None:
    contents = work.store.contents()
    finished = [job for job in work.jobs if not contents.missing(job)]
    pairs = [(job, settings) for job in finished for settings in job.evals]
    rows = []
    for job, settings in pairs[:SUMMARY_ROWS]:
        fields = [f for f in EvalConfig.fields() if len({e.config[f] for e in job.evals}) > 1]
        risks = work.store.read_table("risks", [f"{job.id}-{settings.id}"]).to_pylist()
        curve = [row for row in risks if row["probe"] == "composed"]
        mean = statistics.fmean(row["risk"] for row in curve[1:])
        name = " ".join([work.names[job.id], *(f"{f}={settings.config[f]}" for f in fields)])
        state = "new" if job.id in outcome.worked_on else "stored"
        at_end = f"{curve[-1]['risk']:.3f} ± {curve[-1]['stderr']:.3f}"
        rows.append((job.id[:8], name, state, f"{mean:.3f}", at_end))
    if rows:
        print("\n" + console.table(("id", "trial", "", "mean risk", "risk at N"), rows))
    if len(pairs) > SUMMARY_ROWS:
        print(f"... and {len(pairs) - SUMMARY_ROWS:,} more")
    for job_id, cause in outcome.failed.items():
        print(f"failed: {work.names[job_id]}: {cause}")


def _finish(work: RunPlan, requests: list[Request], outcome: Outcome) -> None:
    if outcome.interrupted:
        print("Interrupted. Progress is in checkpoints: run the same command to go on.")
        return
    _summarise(work, outcome)
    print()
    if importlib.util.find_spec("seaborn"):
        from cotsweep.cli.figures import redraw

        outcome.figures, incomplete = redraw(work.store, requests)
    else:
        incomplete = ["Nothing is drawn without seaborn; run 'cotsweep figures' where it is."]
    for message in incomplete:
        print(message)
    print(f"Data:   {work.store.files.describe('risks')}")
    if outcome.failed:
        print("The same command retries only what failed; 'cotsweep status' shows why.")


def run(
    *sweeps: str | Path,
    results: str | Path = "results",
    scale: str | None = None,
    set: Sequence[str] | Mapping[str, object] = (),
    runner: str = "tune",
    address: str | None = None,
    train: bool = True,
    **limits: float | None,
) -> Outcome:
    """Trains what the sweeps lack, evaluates it and draws their figures.

    The arguments are the command's options; `set` may also be a mapping. With `train=False` it is
    `cotsweep eval`. Bad input raises `InputError`; trials that fail are listed in the outcome.
    """
    if runner not in ("tune", "local") or (address and runner == "local"):
        raise InputError("--runner must be 'tune' or 'local', and only 'tune' takes an --address")
    if not sweeps:
        raise InputError("name at least one sweep, such as 'fig4'")
    pairs = [f"{k}={value_text(v)}" for k, v in set.items()] if isinstance(set, Mapping) else set
    overrides = [pairs] if isinstance(pairs, str) else list(pairs)
    checked = Limits(**{name: value for name, value in limits.items() if value is not None})  # type: ignore[arg-type]
    if address and address.startswith(("http://", "https://")):
        from cotsweep.cli.submit import submit

        load_sweeps(sweeps, scale, overrides)  # bad input is refused here, before it travels
        verb = "run" if train else "eval"
        return Outcome(
            job_status=submit(verb, sweeps, str(results), scale, overrides, checked, address)
        )
    store = Store(results)
    if not train and scale is None and store.exists:
        scale = scale_last_run(store, sweeps)
    work = RunPlan(sweeps, store, scale, overrides, [this_machine()])
    _check_own_backbones(work)
    with contextlib.ExitStack() as stack:
        cluster = None
        if address and (work.left or scale is None):
            cluster = stack.enter_context(clusters.joined_ray(address))
            work = RunPlan(sweeps, store, scale, overrides, cluster.nodes)
        if not train:
            work.refuse_untrained()
        if cluster is None or cluster.complete:
            check_fits([place(job, work.nodes, checked) for job in work.left], work.nodes)
        if cluster and work.left:
            from cotsweep.engine.runners.tune import check_shared

            check_shared(store, cluster)
        print(work.headline())
        todo = sum(isinstance(job, Job) for job in work.left)
        cost = f" Left: {work.cost_text(list(work.left.values()))}." if work.left else ""
        print(
            f"{console.count(len(work.jobs), 'trial')}, {len(work.jobs) - todo:,} stored.{cost}",
            flush=True,
        )
        store.create()
        requests = [work.request(sweep) for sweep in work.sweeps]
        for request in requests:
            store.record(request)
        outcome = _execute(work, checked, runner, cluster) if work.left else Outcome()
    outcome.trials = [job.id for job in work.jobs]
    _finish(work, requests, outcome)
    return outcome
