"""Sweeps for studying chain-of-thought in in-context learning."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Imported on first use, so that commands which need no torch or pandas start at once.
_HOMES = {
    "load": "cotsweep.tables",
    "load_history": "cotsweep.tables",
    "load_trials": "cotsweep.tables",
    "load_model": "cotsweep.worker",
    "run": "cotsweep.commands.run",
    "InputError": "cotsweep.errors",
}
__all__ = ["InputError", "load", "load_history", "load_model", "load_trials", "run"]

if TYPE_CHECKING:
    from cotsweep.commands.run import run
    from cotsweep.errors import InputError
    from cotsweep.tables import load, load_history, load_trials
    from cotsweep.worker import load_model


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cotsweep' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)
