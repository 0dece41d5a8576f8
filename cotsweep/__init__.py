"""Sweeps for studying chain-of-thought in in-context learning."""

import importlib
import importlib.util
import sys
from typing import TYPE_CHECKING, Any

from cotsweep._compat import EarlierModules

__version__ = "0.1.0"
sys.meta_path.insert(0, EarlierModules())

# Imported on first use, so that commands which need no torch or pandas start at once.
_HOMES = {
    "Backbone": "models.backbone",
    "Baseline": "evaluation.base",
    "Check": "report.claims.verdicts",
    "InputError": "errors",
    "Metric": "evaluation.base",
    "Probe": "evaluation.base",
    "Task": "tasks.base",
    "TokenTask": "tasks.tokens",
    "claim": "report.claims.own",
    "load": "store.frames",
    "load_history": "store.frames",
    "load_model": "engine.worker",
    "load_samples": "store.frames",
    "load_trials": "store.frames",
    "run": "cli.run",
    "setting": "config.section",
    "table": "cli.table:load_table",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from cotsweep.cli.run import run as run
    from cotsweep.cli.table import load_table as table  # noqa: F401
    from cotsweep.config.section import setting as setting
    from cotsweep.engine.worker import load_model as load_model
    from cotsweep.errors import InputError as InputError
    from cotsweep.evaluation.base import Baseline as Baseline
    from cotsweep.evaluation.base import Metric as Metric
    from cotsweep.evaluation.base import Probe as Probe
    from cotsweep.models.backbone import Backbone as Backbone
    from cotsweep.report.claims.own import claim as claim
    from cotsweep.report.claims.verdicts import Check as Check
    from cotsweep.store.frames import load as load
    from cotsweep.store.frames import load_history as load_history
    from cotsweep.store.frames import load_samples as load_samples
    from cotsweep.store.frames import load_trials as load_trials
    from cotsweep.tasks.base import Task as Task
    from cotsweep.tasks.tokens import TokenTask as TokenTask


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        module, _, there = _HOMES[name].partition(":")
        return getattr(importlib.import_module(f"cotsweep.{module}"), there or name)
    if not name.startswith("_") and importlib.util.find_spec(f"cotsweep.{name}"):
        return importlib.import_module(f"cotsweep.{name}")
    raise AttributeError(f"module 'cotsweep' has no attribute '{name}'")
