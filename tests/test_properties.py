import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
import yaml
from hypothesis import given
from hypothesis import strategies as st

from cotsweep.errors import InputError
from cotsweep.evaluation.curves import CurveKey, Curves
from cotsweep.models.trial import Trial
from cotsweep.store import Store, rows
from cotsweep.sweep import load_sweeps
from cotsweep.sweep.names import flat_config, trial_names

KEYS = ["task.d", "task.k", "model.layers", "train.batch", "train.steps", "seed"]
values = st.lists(st.integers(1, 9), min_size=1, max_size=3, unique=True)
grids = st.dictionaries(st.sampled_from(KEYS), values, min_size=1, max_size=4)


def resolved(content, overrides=()):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sweep.yaml")
        path.write_text(
            content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)
        )
        return [job.trial for job in load_sweeps([path], overrides=overrides)[0].jobs]


def ids(content, overrides=()):
    return {trial.id for trial in resolved(content, overrides)}


@given(grids)
def test_a_grid_is_the_product_of_its_axes_and_each_trial_has_its_own_name(grid):
    trials = resolved({"grid": grid})
    found = [tuple(flat_config(trial.config)[key] for key in grid) for trial in trials]
    assert found == list(itertools.product(*grid.values()))
    assert len(set(trial_names(trials))) == len(trials)


@given(grids, grids)
def test_a_list_of_grids_is_their_union(a, b):
    assert ids({"grid": [a, b]}) == ids({"grid": a}) | ids({"grid": b})


@given(grids)
def test_order_and_nesting_do_not_matter(grid):
    nested = {}
    for key, listed in reversed(grid.items()):
        *section, name = key.split(".")
        (nested.setdefault(section[0], {}) if section else nested)[name] = listed[::-1]
    assert ids({"grid": nested}) == ids({"grid": grid})


@given(grids.filter(lambda grid: len(next(iter(grid.values()))) > 1))
def test_set_and_exclude_split_a_sweep_in_two(grid):
    key, (value, *_) = next(iter(grid.items()))
    kept, rest = (
        ids({"grid": grid}, [f"{key}={value}"]),
        ids({"grid": grid, "exclude": [{key: value}]}),
    )
    assert kept | rest == ids({"grid": grid})
    assert not kept & rest


@given(grids)
def test_a_stored_config_gives_the_trial_back(grid):
    for trial in resolved({"grid": grid}):
        assert Trial.from_config(json.loads(json.dumps(trial.config))).id == trial.id


words = st.sampled_from(
    [
        *KEYS,
        "set",
        "grid",
        "exclude",
        "scales",
        "paper",
        "mode",
        "icl",
        "task",
        "task.widths",
        "model.size",
        "seeds",
        "<<",
    ]
)
anything = st.recursive(
    st.none() | st.integers(-1, 3) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
)


@given(st.dictionaries(st.sampled_from(["set", "grid", "exclude", "scales", "seeds"]), anything))
def test_any_file_gives_trials_or_names_itself_in_a_refusal(content):
    try:
        assert resolved(content)
    except InputError as error:
        assert "sweep.yaml" in str(error)


@given(st.lists(st.integers(0, 50), min_size=1, max_size=8), st.integers(0, 50))
def test_the_highest_checkpoint_wins_and_pruning_spares_those_above(steps, floor):
    with tempfile.TemporaryDirectory() as folder:
        checkpoints = Store(folder).checkpoints("trial")
        for step in steps:
            checkpoints.save(step, b"weights")
        checkpoints.prune_below(floor)
        found = [saved.step for saved in checkpoints.newest_first()]
    assert found == sorted((step for step in steps if step >= floor), reverse=True)


@given(st.integers(20, 90), st.integers(1, 30), st.integers(1, 3))
def test_stored_risks_do_not_depend_on_pieces_or_on_writing_twice(prompts, piece, writes):
    errors, curves = np.random.default_rng(prompts).exponential(size=(prompts, 3)), Curves()
    for first in range(0, prompts, piece):
        curves.add(CurveKey("model", "composed", 2), errors[first : first + piece])
    labels = {"trial": "a" * 16, "eval": "e" * 16, "step": 1}
    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder)
        for _ in range(writes):
            store.write_table(
                "risks",
                "{trial}-{eval}".format(**labels),
                rows.risk_rows("risks", curves, **labels),
            )
        table = store.read_table("risks")
    np.testing.assert_allclose(table["risk"], errors.mean(0))
    np.testing.assert_allclose(table["stderr"], errors.std(0, ddof=1) / prompts**0.5)
    blocks = rows.block_rows(curves, **labels)["risk"].to_numpy().reshape(20, 3)
    np.testing.assert_allclose(blocks[7], errors[7::20].mean(0), rtol=1e-6)
