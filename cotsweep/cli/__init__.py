"""The command line. Each command's module is imported only when it is asked for."""

import argparse
import gc
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cotsweep
from cotsweep.cli import output
from cotsweep.errors import InputError, StorageError
from cotsweep.system import bundled

OPTIONS: dict[str, dict[str, Any]] = {
    "--results": dict(default="results", metavar="DIR_OR_URI", help="the results folder"),
    "--scale": dict(metavar="NAME", help="paper, fast, laptop, smoke, or one of your own"),
    "--set": dict(action="append", default=[], metavar="KEY=VALUE", help="override a field"),
    "--json": dict(action="store_true", help="print only JSON"),
    "--runner": dict(choices=["tune", "local"], default="tune", help="local needs no Ray"),
    "--address": dict(help="a Ray cluster: auto or HOST:PORT to join, http://HOST:PORT for a job"),
    "--cpus-per-trial": dict(
        type=int, default=1, metavar="N", help="threads for each trial (default 1)"
    ),
    "--gpus-per-trial": dict(type=float, metavar="SHARE", help="of a card (default: by memory)"),
    "--max-concurrent": dict(type=int, metavar="N", help="trials at once (default: all that fit)"),
    "--checkpoint-seconds": dict(type=float, metavar="S", help="between checkpoints (default 30)"),
    "--track": dict(action="append", default=[], choices=["tensorboard", "wandb", "mlflow"]),
    "--no-compile": dict(action="store_false", dest="compile", help="train eagerly on a GPU"),
    "--write": dict(metavar="FILE", help="write the winners as a sweep file"),
    "--script": dict(type=Path, metavar="FILE", help="draw with this script of your own"),
    "--checkpoints": dict(action="store_true", help="copy the models too"),
    "--yes": dict(action="store_true", help="do it, and not only show it"),
    "--against": dict(metavar="KEY=VALUE", help="add paired differences from these trials"),
    "--at": dict(type=int, action="append", default=[], metavar="N", help="risk at n (default N)"),
    "--solved": dict(type=float, default=0.05, metavar="RISK", help="for the examples needed"),
    "--format": dict(choices=["text", "markdown", "csv", "latex"], default="text"),
    "--seeds": dict(type=int, default=1, metavar="N", help="for the time to a target risk"),
    "--patience": dict(type=float, default=60, metavar="S", help="for each run to that target"),
    "--threads": dict(type=int, default=1, metavar="N", help="for both implementations"),
}
SELECTING = ["--results", "--scale", "--set"]
LISTING = [*SELECTING, "--json"]
PACKING = ["--cpus-per-trial", "--gpus-per-trial", "--max-concurrent"]
LIMITS = [*PACKING, "--checkpoint-seconds"]
RUNNING = [*SELECTING, "--runner", "--address", "--track", "--no-compile", *LIMITS]
BENCHING = ["--json", "--seeds", "--patience", "--threads"]
SWEEPS, JOB = ("SWEEP", "+"), ("JOB", "?")


class Command(NamedTuple):
    """It calls the function of its name, with its words and then its options, in order."""

    module: str
    purpose: str
    options: list[str]
    words: tuple[str, str] | None = None  # their name and their number


COMMANDS = {
    "run": Command("run", "train what is missing, evaluate, and draw the figure", RUNNING, SWEEPS),
    "plan": Command(
        "plan", "list the trials, and the time that is left", [*LISTING, *PACKING], SWEEPS
    ),
    "status": Command(
        "plan", "show what is done, running, failed or waiting", LISTING, ("SWEEP", "*")
    ),
    "figures": Command(
        "figures", "redraw figures from Parquet alone", [*SELECTING, "--script"], ("NAME", "*")
    ),
    "report": Command("report", "judge the claims, on one HTML page", SELECTING),
    "eval": Command("run", "put new questions to stored models; never trains", RUNNING, SWEEPS),
    "inspect": Command(
        "inspect",
        "draw stored models' attention and linear probes",
        SELECTING,
        ("SWEEP_OR_TRIAL", "+"),
    ),
    "table": Command(
        "table",
        "tabulate risks, with intervals over seeds",
        [*LISTING, "--against", "--at", "--solved", "--format"],
        SWEEPS,
    ),
    "best": Command("best", "show each cell's winner of a search", [*LISTING, "--write"], SWEEPS),
    "doctor": Command("doctor", "say what this machine can do", ["--results", "--json"]),
    "check": Command("check", "find damaged, missing and foreign files", ["--results", "--json"]),
    "rm": Command(
        "remove", "remove what no other sweep uses", [*SELECTING, "--yes"], ("SWEEP_OR_TRIAL", "+")
    ),
    "prune": Command("remove", "free the space of checkpoints", ["--results", "--yes"]),
    "pack": Command("pack", "make each table one file, to publish or commit", ["--results"]),
    "bench": Command("bench", "measure speed beside a plain implementation", BENCHING),
    "attach": Command("submit", "follow a run on a cluster again", ["--address"], JOB),
    "cancel": Command("submit", "stop a run on a cluster", ["--address"], JOB),
    "pull": Command(
        "pull",
        "merge one folder into another: pull SOURCE [DESTINATION]",
        ["--results", "--checkpoints"],
        ("FOLDER", "*"),
    ),
}


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="cotsweep", description=cotsweep.__doc__)
    root.add_argument("--version", action="version", version=f"cotsweep {cotsweep.__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, purpose, options, words) in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if words:
            command.add_argument("words", metavar=words[0], nargs=words[1])
        for option in options:
            command.add_argument(option, **OPTIONS[option])
        if words == JOB:
            command.set_defaults(address="http://127.0.0.1:8265")  # where `ray dashboard` tunnels
    return root


def _dispatch(command: str, **given: Any) -> int:
    module = importlib.import_module(f"cotsweep.cli.{COMMANDS[command].module}")
    if command in ("run", "eval"):
        return int(module.run(*given.pop("words"), train=command == "run", **given).exit_status)
    return int(getattr(module, command)(*given.values()))


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    gc.set_threshold(100_000)  # a large sweep is many small objects that all stay alive
    with output.safe_streams() as out, output.plain_warnings():
        try:
            status = _dispatch(**vars(options))
        except (InputError, StorageError) as error:
            print(f"cotsweep: {error}", file=sys.stderr)
            return 2 if isinstance(error, InputError) else 1
        except KeyboardInterrupt:
            print("Interrupted. Run the same command to go on.", file=sys.stderr)
            return 130
        out.flush()
        if not out.error or options.command in ("run", "eval"):  # their results are in the folder
            return status
        if isinstance(out.error, BrokenPipeError):  # as in `cotsweep plan | head`
            return 141
        print(f"cotsweep: cannot write the output: {out.error.strerror}", file=sys.stderr)
        return 1


def draw_alone(script: str) -> None:
    """What running a script of `analysis/`, or a copy of one, does: `cotsweep figures` with it."""
    is_copy = Path(script).resolve().parent != bundled.folder("analysis").resolve()
    sys.exit(
        main(["figures", f"--script={script}" if is_copy else Path(script).stem, *sys.argv[1:]])
    )
