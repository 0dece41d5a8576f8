"""The command line. Each command's module is imported only when it is asked for."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cotsweep import __version__
from cotsweep.errors import InputError, StorageError

OPTIONS: dict[str, dict[str, Any]] = {
    "--results": {"default": "results", "metavar": "DIR_OR_URI", "help": "the results folder"},
    "--scale": {"metavar": "NAME", "help": "paper, fast, laptop, smoke, or one of your own"},
    "--set": {
        "action": "append",
        "default": [],
        "metavar": "KEY=VALUE",
        "help": "override a field",
    },
    "--json": {"action": "store_true", "help": "print only JSON"},
    "--runner": {"choices": ["tune", "local"], "default": "tune", "help": "local needs no Ray"},
    "--address": {
        "help": "a Ray cluster: auto or HOST:PORT to join, http://HOST:PORT to submit a job"
    },
    "--cpus-per-trial": {"type": int, "metavar": "N", "help": "threads for each trial (default 1)"},
    "--gpus-per-trial": {
        "type": float,
        "metavar": "SHARE",
        "help": "share of a card (default: by memory)",
    },
    "--max-concurrent": {
        "type": int,
        "metavar": "N",
        "help": "trials at once (default: all that fit)",
    },
    "--checkpoint-seconds": {
        "type": float,
        "metavar": "S",
        "help": "between checkpoints (default 30)",
    },
}
SELECTING = ["--results", "--scale", "--set"]
LIMITS = ["--cpus-per-trial", "--gpus-per-trial", "--max-concurrent", "--checkpoint-seconds"]
RUNNING = [*SELECTING, "--runner", "--address", *LIMITS]


def _run(options: argparse.Namespace) -> int:
    from cotsweep.commands.run import run

    given = {
        name: value
        for name, value in vars(options).items()
        if name not in ("names", "command", "handler")
    }
    return run(*options.names, train=options.command == "run", **given).exit_status


def _plan(options: argparse.Namespace) -> int:
    from cotsweep.commands import plan

    command = plan.plan if options.command == "plan" else plan.status
    return command(options.names, options.results, options.scale, options.set, options.json)


def _figures(options: argparse.Namespace) -> int:
    from cotsweep.commands.figures import figures

    return figures(options.names, options.results, options.scale, options.set)


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="cotsweep", description="Sweeps for studying chain-of-thought in in-context learning."
    )
    root.add_argument("--version", action="version", version=f"cotsweep {__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(
        name: str, purpose: str, handler: Any, options: list[str], names: str = "", nargs: Any = "+"
    ) -> None:
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        command.set_defaults(handler=handler)
        if names:
            command.add_argument("names", nargs=nargs, metavar=names)
        for option in options:
            command.add_argument(option, **OPTIONS[option])

    add("run", "train what is missing, evaluate it, and draw the figure", _run, RUNNING, "SWEEP")
    add(
        "plan", "list the trials, and the time that is left", _plan, [*SELECTING, "--json"], "SWEEP"
    )
    add(
        "status",
        "show what is done, running, failed and waiting",
        _plan,
        [*SELECTING, "--json"],
        "SWEEP",
        "*",
    )
    add("figures", "redraw figures from Parquet alone", _figures, SELECTING, "NAME", "*")
    add("eval", "evaluate stored models anew; never trains", _run, RUNNING, "SWEEP")
    return root


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        status = int(options.handler(options))
        sys.stdout.flush()
        return status
    except (InputError, StorageError) as error:
        print(f"cotsweep: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to go on.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as in `cotsweep plan | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def draw_alone(script: str) -> None:
    """What running a script of `analysis/` does: `cotsweep figures` for its figure."""
    sys.exit(main(["figures", Path(script).stem, *sys.argv[1:]]))
