"""Sweeps for studying chain-of-thought in in-context learning."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Imported on first use, so that commands which need no torch or pandas start at once.
_HOMES = {
    "Backbone": "cotsweep.plugins",
    "InputError": "cotsweep.errors",
    "Task": "cotsweep.plugins",
    "load": "cotsweep.tables",
    "load_history": "cotsweep.tables",
    "load_model": "cotsweep.worker",
    "load_trials": "cotsweep.tables",
    "run": "cotsweep.commands.run",
    "setting": "cotsweep.spec",
}
__all__ = [
    "Backbone",
    "InputError",
    "Task",
    "load",
    "load_history",
    "load_model",
    "load_trials",
    "run",
    "setting",
]

if TYPE_CHECKING:
    from cotsweep.commands.run import run
    from cotsweep.errors import InputError
    from cotsweep.plugins import Backbone, Task
    from cotsweep.spec import setting
    from cotsweep.tables import load, load_history, load_trials
    from cotsweep.worker import load_model


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cotsweep' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)
