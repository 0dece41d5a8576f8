"""Checkpoints as torch state. Loading one runs no code from it."""

import io
import json
import logging
import pickle
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from cotsweep.config import code as plugins
from cotsweep.errors import InputError, StorageError
from cotsweep.models.chain_model import ChainModel
from cotsweep.models.trial import BUILT_IN, Kinds, Trial, own_code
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
            f"trial {trial.id} has no readable final checkpoint in "
            f"{store.files.describe('checkpoints')}. If the folder was pulled, pull it with "
            f"--checkpoints; to train the trial again, delete trials/{trial.id}.parquet and "
            f"risks/{trial.id}-*"
        )
    return state


def stored_model(store: Store, trial: Trial) -> ChainModel:
    model = ChainModel(trial)
    model.load_state_dict(final_state(store, trial)["model"])
    return model.eval()


def _kinds(store: Store, config: dict[str, Any], code: Sequence[str | Path]) -> Kinds:
    sources = {source.hash: source for source in map(plugins.read_source, map(Path, code))}
    kinds = {prefix: dict(classes) for prefix, classes in BUILT_IN.items()}
    for needed in own_code(config):
        if needed not in sources:
            changed = ", which has changed since" if code else ""
            raise InputError(
                f"this trial needs the code that it was trained with{changed}. "
                "Name its sweep file, or give load_model that file as code=; "
                f"{store.files.describe(f'code/{needed}.py')} is a copy, if you trust the folder"
            )
        for prefix, classes in plugins.kinds_in(sources[needed]).items():
            kinds[prefix] |= classes
    return kinds


def find_trial(store: Store, wanted: str, code: Sequence[str | Path] = ()) -> Trial:
    """By its id, or the start of it."""
    found = [name for name in store.names("trials") if name.startswith(wanted)]
    if len(found) != 1:
        problem = f"{len(found)} stored trials start" if found else "no stored trial starts"
        raise InputError(f"{problem} with '{wanted}'; 'cotsweep status' lists their ids")
    config = json.loads(store.read_table("trials", found)["config"][0].as_py())
    return Trial.from_config(config, _kinds(store, config, code))


def load_model(
    results: str | Path, trial: str, code: str | Path | Sequence[str | Path] = ()
) -> ChainModel:
    """A stored trial's final model, on the CPU and ready to prompt.

    `code` is the file, or the files, that define its task or backbone if those are your own.
    """
    store, files = Store(results).require(), [code] if isinstance(code, str | Path) else code
    return stored_model(store, find_trial(store, trial, files))
