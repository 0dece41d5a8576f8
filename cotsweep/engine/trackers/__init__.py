"""Sends trials' configs, losses and risks to TensorBoard, W&B or MLflow while they run."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from cotsweep.errors import InputError, suggestion

if TYPE_CHECKING:
    from cotsweep.engine.execute import Observer
    from cotsweep.store import Store

NAMES = ("tensorboard", "wandb", "mlflow")  # each is a library, an extra and a module here


def observers_for(
    names: Iterable[str], store: Store, note: Callable[[str], None]
) -> list[Observer]:
    """An observer for each tracker. `note` gets their warnings. Nothing is started or written."""
    from cotsweep.engine.trackers.observer import Tracker

    wanted = list(dict.fromkeys(names))
    for name in wanted:
        if name not in NAMES:
            raise InputError(f"there is no tracker '{name}': {suggestion(str(name), NAMES)}")
        spec = importlib.util.find_spec(name)
        if spec is None or spec.origin is None:  # a folder of logs may have the library's name
            raise InputError(
                f"--track {name} needs an extra: in cotsweep's folder, run pip install '.[{name}]'"
            )
    folder = Path(store.files.root) if store.files.is_local else Path.cwd()
    if "tensorboard" in wanted and not store.files.is_local:
        note(f"the results are in a bucket, so TensorBoard's files go to {folder / 'tensorboard'}")
    return [Tracker(name, f"{__name__}.{name}", folder, note) for name in wanted]
