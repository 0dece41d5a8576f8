"""Sweeps for studying chain-of-thought in in-context learning."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from cotsweep._compat import EarlierModules

__version__ = "0.1.0"
sys.meta_path.insert(0, EarlierModules())

# Imported on first use, so that commands which need no torch or pandas start at once.
_HOMES = {
    "Backbone": "cotsweep.models.bases",
    "InputError": "cotsweep.errors",
    "Task": "cotsweep.models.bases",
    "load": "cotsweep.store.frames",
    "load_history": "cotsweep.store.frames",
    "load_model": "cotsweep.engine.worker",
    "load_trials": "cotsweep.store.frames",
    "run": "cotsweep.cli.run",
    "setting": "cotsweep.config.section",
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
    from cotsweep.cli.run import run
    from cotsweep.config.section import setting
    from cotsweep.engine.worker import load_model
    from cotsweep.errors import InputError
    from cotsweep.models.bases import Backbone, Task
    from cotsweep.store.frames import load, load_history, load_trials


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cotsweep' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)
