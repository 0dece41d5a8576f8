"""Ids never change, and a folder of format 1 always opens."""

import hashlib
import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import ROOT

import cotsweep
from cotsweep.config.settings import EvalConfig, ModelConfig, TrainConfig
from cotsweep.config.source import Source
from cotsweep.engine import estimate
from cotsweep.models.trial import Trial, own_code
from cotsweep.tasks.deep_linear import DeepLinear
from cotsweep.tasks.relu_mlp import ReluMlp

RELEASED = ROOT / "tests/release/results"


def test_the_scheme_of_ids():
    def by_hand(text):
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    assert EvalConfig(prompts=50, examples=7).id == by_hand('{"examples":7,"prompts":50,"seed":0}')
    assert Source("any.py", "a = 1  # one\n\nb = 2\n").hash == by_hand(r'"a = 1\nb = 2"')
    assert Trial().id == "fd54b1eb50203f8a"


def test_spellings_of_one_model_share_an_id_and_nothing_else_does():
    assert (
        Trial(
            task=ReluMlp(widths=(8,)), train=TrainConfig(matrix_lr=1), model=ModelConfig(lookback=0)
        ).id
        == Trial().id
    )
    linear = [
        Trial(task=DeepLinear(), mode=mode).id for mode in ("cot_1", "icl", "cot_6", "cot_io")
    ]
    assert linear[0] == linear[1] != linear[2] == linear[3]
    changes = [{}, {"precision": "bf16"}, {"noise": 0.1}, {"position_rate": 0}, {"steps": 9}]
    assert len({Trial(train=TrainConfig(**change)).id for change in changes}) == len(changes)


@pytest.mark.parametrize(
    "folder", [RELEASED, *ROOT.glob("examples/*results")], ids=lambda p: p.name
)
def test_stored_folders_keep_their_ids(folder):
    for row in pd.read_parquet(folder / "trials").itertuples():
        if not own_code(config := json.loads(row.config)):
            assert Trial.from_config(config).id == row.trial
    for row in pd.read_parquet(folder / "evals").itertuples():
        assert EvalConfig(**json.loads(row.config)).id == row.eval


def rewrite_configs(paths, change):
    for path in paths:
        table = pq.read_table(path)
        config = json.loads(table["config"][0].as_py())
        change(config)
        column = table.schema.get_field_index("config")
        pq.write_table(table.set_column(column, "config", [[json.dumps(config)]]), path)


def test_a_trial_stored_before_a_field_was_added_shows_its_default(tmp_path):
    shutil.copytree(RELEASED, tmp_path / "old")
    rewrite_configs((tmp_path / "old/trials").iterdir(), lambda c: c["train"].pop("noise"))
    assert set(cotsweep.load_trials(tmp_path / "old")["train.noise"]) == {0}


@pytest.mark.parametrize(
    ("section", "key", "cause"), [("train", "novel", r"train\.novel"), ("task", "kind", "'new'")]
)
def test_a_later_version_may_share_the_folder(cli, tiny, monkeypatch, section, key, cause):
    monkeypatch.setattr(estimate, "MIN_MEASURED_SECONDS", 0)
    cli("run", tiny())
    (theirs,) = Path("results/trials").iterdir()
    rewrite_configs([theirs], lambda config: config[section].update({key: "new"}))
    rewrite_configs(Path("results/evals").iterdir(), lambda config: config.update(novel=1))
    assert cli("run", "sweep.yaml", "--set=seed=1", "--set=eval.seed=1").status == 0
    assert "new" in set(cotsweep.load_trials("results")[f"{section}.{key}"].dropna())
    assert set(cotsweep.load("results")["eval.seed"]) == {0, 1}
    with pytest.raises(ValueError, match=f"{cause}; upgrade cotsweep"):
        cotsweep.load_model("results", theirs.stem)
