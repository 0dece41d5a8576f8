"""Checkpoints as torch state. Loading one runs no code from it."""

import contextlib
import io
import json
import logging
import pickle
import shlex
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from cotsweep.config.registry import Registry, with_code
from cotsweep.config.source import read_source
from cotsweep.errors import InputError, StorageError
from cotsweep.models.chain_model import ChainModel
from cotsweep.models.trial import Trial, own_code
from cotsweep.store import Store
from cotsweep.store.checkpoints import Saved
from cotsweep.store.layout import from_parquet

log = logging.getLogger(__name__)
TRANSFORMERS = metadata.version("transformers")

State = dict[str, Any]  # a trainer's `state_dict`, with its history and its time


def serialise(state: State) -> bytes:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def first_readable(store: Store, candidates: Iterable[Saved]) -> State | None:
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


def history_of(state: State) -> pa.Table:
    return from_parquet(state["history"].numpy().tobytes())


def state_at(store: Store, trial: Trial, step: int) -> State:
    """The trial's checkpoint of exactly this step. If there is none, the error names the remedy."""
    if not 0 < step <= trial.train.steps:
        raise InputError(f"trial {trial.id} has the steps 1 to {trial.train.steps}, not {step}")
    found = store.checkpoints(trial.id).newest_first()
    if state := first_readable(store, (saved for saved in found if saved.step == step)):
        return state
    which, keeping = "final checkpoint", ""
    if step < trial.train.steps:
        others = ", ".join(map(str, sorted({saved.step for saved in found} - {step}))) or "none"
        which = f"checkpoint of step {step} (other steps: {others})"
        keeping = f", with eval.step or history.keep naming {step}"
    removal = ["cotsweep", "rm", trial.id, "--results", store.files.label, "--yes"]
    raise StorageError(
        f"trial {trial.id} has no readable {which} in "
        f"{store.files.describe('checkpoints')}. If the folder was pulled, pull it with "
        f"--checkpoints. Or else it must be trained again{keeping}: first run {shlex.join(removal)}"
    )


def final_state(store: Store, trial: Trial) -> State:
    return state_at(store, trial, trial.train.steps)


@contextlib.contextmanager
def explaining_misfit(store: Store, trial: str, state: State) -> Iterator[None]:
    """Turns torch's complaint about a checkpoint's keys or shapes into one line."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        stored = state.get("transformers")
        if not stored and store.has("trials", trial):
            libraries = store.read_table("trials", [trial])["libraries"][0].as_py()
            stored = json.loads(libraries)["transformers"]
        raise StorageError(
            f"the checkpoint of trial {trial} does not fit its model. It was stored with "
            f"transformers {stored or 'of an unknown version'}, and {TRANSFORMERS} is installed "
            f"({' '.join(str(error).split())[:200]})"
        ) from None


def model_of(store: Store, trial: Trial, state: State) -> ChainModel:
    model = ChainModel(trial)
    with explaining_misfit(store, trial.id, state):
        model.load_state_dict(state["model"])
    return model.eval()


def stored_model(store: Store, trial: Trial, step: int | None = None) -> ChainModel:
    state = final_state(store, trial) if step is None else state_at(store, trial, step)
    return model_of(store, trial, state)


def _registry(store: Store, hashes: set[str], code: Sequence[str | Path]) -> Registry:
    """The built-in parts, and those of the files in `code` that have these hashes."""
    sources = {s.hash: s for s in (read_source(Path(file).expanduser()) for file in code)}
    for needed in hashes - sources.keys():
        changed = ", which has changed since" if code else ""
        raise InputError(
            f"this trial needs the code that it was trained with{changed}. "
            "Name its sweep file, or give load_model that file as code=; "
            f"{store.files.describe(f'code/{needed}.py')} is a copy, if you trust the folder"
        )
    return with_code(*(sources[needed] for needed in hashes))


def find_trial(store: Store, wanted: str, code: Sequence[str | Path] = ()) -> Trial:
    """Finds a stored trial by its id, or by the start of it."""
    found = [name for name in store.names("trials") if name.startswith(wanted)]
    if len(found) != 1:
        problem = f"{len(found)} stored trials start" if found else "no stored trial starts"
        raise InputError(f"{problem} with '{wanted}'; 'cotsweep status' lists their ids")
    config = json.loads(store.read_table("trials", found)["config"][0].as_py())
    trial = Trial.from_config(config, _registry(store, own_code(config), code))
    vars(trial)["id"] = found[0]  # it keeps its id where today's sweeps would give another
    return trial


def load_model(
    results: str | Path,
    trial: str,
    code: str | Path | Sequence[str | Path] | None = None,
    *,
    step: int | None = None,
) -> ChainModel:
    """A stored trial's final model, or that kept at `step`, on the CPU and ready to prompt.

    `code` is the file, or the files, that define its task or backbone if those are your own.
    """
    store, files = Store(results).require(), [code] if isinstance(code, str | Path) else code or ()
    return stored_model(store, find_trial(store, trial, files), step)
