"""Checkpoints as torch state. Loading one runs no code from it."""

import io
import json
import logging
import pickle
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from cotsweep.core.model import ChainModel
from cotsweep.errors import InputError, StorageError
from cotsweep.spec import Trial
from cotsweep.store import Store
from cotsweep.store.checkpoints import Saved

log = logging.getLogger(__name__)


def serialise(state: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def first_readable(store: Store, candidates: Iterable[Saved]) -> dict[str, Any] | None:
    for saved in candidates:
        try:
            content = store.files.read(saved.name)
            if zipfile.ZipFile(io.BytesIO(content)).testzip():  # torch does not check the sums
                raise zipfile.BadZipFile
            return dict(torch.load(io.BytesIO(content), map_location="cpu", weights_only=True))
        except FileNotFoundError:
            continue  # another worker on this trial has pruned it
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, ValueError):
            log.warning("%s is damaged, so the checkpoint before it is used", saved.name)
    return None


def final_state(store: Store, trial: Trial) -> dict[str, Any]:
    found = store.checkpoints(trial.id).newest_first()
    state = first_readable(store, (saved for saved in found if saved.step == trial.train.steps))
    if state is None:
        raise StorageError(
            f"trial {trial.id} has no readable final checkpoint in {store.files.describe('checkpoints')}; "
            f"to train it again, delete trials/{trial.id}.parquet and risks/{trial.id}-*"
        )
    return state


def stored_model(store: Store, trial: Trial) -> ChainModel:
    model = ChainModel(trial)
    model.load_state_dict(final_state(store, trial)["model"])
    return model.eval()


def find_trial(store: Store, wanted: str) -> Trial:
    """By its id, or the start of it."""
    found = [name for name in store.names("trials") if name.startswith(wanted)]
    if len(found) != 1:
        problem = f"{len(found)} stored trials start" if found else "no stored trial starts"
        raise InputError(f"{problem} with '{wanted}'; 'cotsweep status' lists their ids")
    return Trial.from_config(json.loads(store.read_table("trials", found)["config"][0].as_py()))


def load_model(results: str | Path, trial: str) -> ChainModel:
    """A stored trial's final model, on the CPU and ready to prompt."""
    store = Store(results).require()
    return stored_model(store, find_trial(store, trial))
