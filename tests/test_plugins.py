import dataclasses
import json
import pickle
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import ROOT, small_trial
from test_model import shaken, slow_answers

import cotsweep
from cotsweep.config.registry import kinds_in
from cotsweep.config.source import read_source
from cotsweep.models.chain_model import ChainModel
from cotsweep.report.plots.generic import DIRECT
from cotsweep.tasks.relu_mlp import ReluMlp

EXAMPLES = ROOT / "examples"
TASK = """\
import torch
import cotsweep

class Mine(cotsweep.Task):
    kind = "mine"
    {field}

    def chain(self, x, generator):
        return {chain}
"""
BACKBONE = """\
import torch
import cotsweep

class Net(torch.nn.GRU):
    def forward(self, x{more}):
        return {output}

class Mine(cotsweep.Backbone):
    kind = "mine"

    def build(self, gpt2):
        return Net(gpt2.config.n_embd, gpt2.config.n_embd, 2, batch_first=True, dropout=0.2)
"""
RECURRENT = BACKBONE.format(more="", output="super().forward(x)[0]")


def backbone(path, kind, **fields):
    return kinds_in(read_source(Path(path)))["backbone"][kind](**fields)


def test_a_task_gets_every_mode_probe_and_plot(cli):
    ended = cli(
        "run", EXAMPLES / "sparse.yaml", "--scale=smoke", "--set=seed=0", "--set=task.depth=3"
    )
    assert ended.status == 0
    risks = cotsweep.load("results")
    assert set(risks["mode"].dropna()) == {"icl", "cot_i", "cot_io"}
    assert set(risks["probe"]) == {
        "composed",
        "per_layer",
        "filtered",
        "filtered_control",
        "y_zero",
        "y_random",
        "blind",
    }
    assert (set(risks["task.keep"]), set(risks["layer"])) == ({3}, {1, 2, 3})
    (numbers,) = Path("results/figures").glob("*.csv")
    assert set(pd.read_csv(numbers)["series"]) == {
        "ICL",
        "CoT-I",
        "CoT-I/O",
        "stepwise ridge",
        *DIRECT,
    }


def test_a_backbone_is_swept_inspected_and_loaded_only_with_its_code(cli):
    words = [EXAMPLES / "looped.yaml", "--scale=smoke"]
    assert cli("run", *words).status == cli("inspect", *words, "--set=backbone.loops=3").status == 0
    assert pd.read_parquet("results/attention")["block"].max() == 4
    trial = cotsweep.load_trials("results").set_index("backbone.loops")["trial"][3]
    with pytest.raises(cotsweep.InputError, match="needs the code"):
        cotsweep.load_model("results", trial)
    (copy,) = Path("results/code").iterdir()
    assert cotsweep.load_model("results", trial, code=copy).backbone.loops == 3


def test_changed_code_is_a_new_trial_and_a_changed_comment_is_not(cli):
    for name in ("sparse.py", "sparse.yaml"):
        shutil.copy(EXAMPLES / name, name)

    def ids(old, new):
        Path("sparse.py").write_bytes((EXAMPLES / "sparse.py").read_bytes().replace(old, new))
        return {
            trial["id"] for trial in json.loads(cli("plan", "sparse.yaml", "--json").out)["trials"]
        }

    assert (
        ids(b"", b"")
        == ids(b"import torch\n", b"import torch  # why\n\n# not\n")
        == ids(b"\n", b"\r\n")
    )
    assert not ids(b"", b"") & ids(b"** 0.5", b"** 0.6")


def test_a_pickle_carries_its_code(write):
    task = kinds_in(read_source(Path(write(TASK.format(field="", chain="[x, 2 * x]"), "mine.py"))))[
        "task"
    ]["mine"](d=2)
    sent = pickle.dumps(task)
    Path("mine.py").unlink()
    kinds_in.cache_clear()
    assert pickle.loads(sent).chain(3, None) == [3, 6]


@pytest.mark.parametrize(
    ("field", "chain", "setting", "words"),
    [
        ("", "[x, x.sum(-1)]", "", "step 1 with shape [3, 7]"),
        ("", "[x, x.transpose(0, 1)]", "", "step 1 with shape [7, 3, 10]"),
        ("", "x", "", "must return a list"),
        ("", "[x, x > 0]", "", "float32"),
        ("", "[x, torch.randn_like(x)]", "", "`generator`"),
        ("", "[x, x @ torch.eye(2)]", "", "mine.py:9: RuntimeError"),
        ("", "[x, x", "", "not valid Python"),
        ("import helper", "[x, x]", "", "one file"),
        ("gain: int", "[x, x]", "", "needs a default"),
        ("gain: dict = None", "[x, x]", "", "must be an int"),
        ("layers: int = 2", "[x, x]", "", "'layers' is taken"),
        (
            "gain: int = cotsweep.setting(1, high=3)",
            "[x, x]",
            "gain: 4",
            "task.gain must be at most 3",
        ),
        ("gain: int = 1", "[x, x]", "gian: 4", "did you mean 'task.gain'"),
    ],
)
def test_a_faulty_task_is_refused_before_training(cli, write, field, chain, setting, words):
    write(TASK.format(field=field, chain=chain), "mine.py")
    write("", "helper.py")
    status, _, err = cli("run", write(f"code: mine.py\nset: {{task: {{kind: mine, {setting}}}}}"))
    assert (status, Path("results").exists()) == (2, False)
    assert err.startswith("cotsweep: sweep.yaml:")
    assert words in err


@pytest.mark.parametrize(
    ("more", "output", "words"),
    [
        ("", "x[..., :2]", "shapes must be equal"),
        ("", "x.flip(1)", "not causal"),
        (", positions, mask", "x.cumsum(1)", "`positions` and `mask`"),
        ("", "x.nothing", "mine.py:6: AttributeError"),
    ],
)
def test_a_faulty_backbone_is_refused_before_training(cli, tiny, write, more, output, words):
    write(BACKBONE.format(more=more, output=output), "mine.py")
    status, _, err = cli("run", tiny("code: mine.py\nset: {backbone.kind: mine}"))
    assert (status, Path("results").exists()) == (2, False)
    assert words in err


@torch.no_grad()
def test_rollouts_of_both_kinds_of_backbone_equal_token_by_token_ones(write):
    deep = small_trial(task=ReluMlp(d=4, k=3, depth=3))
    for own in (
        backbone(EXAMPLES / "looped.py", "looped"),
        backbone(write(RECURRENT, "mine.py"), "mine"),
    ):
        model = shaken(dataclasses.replace(deep, backbone=own))
        chain = model.sample(2, 5)
        torch.testing.assert_close(
            model.rollout(chain)[1], slow_answers(model, chain, chain, True), atol=1e-4, rtol=1e-4
        )


def test_one_loop_is_gpt2():
    plain = shaken(small_trial())
    looped = ChainModel(
        dataclasses.replace(
            plain.trial, backbone=backbone(EXAMPLES / "looped.py", "looped", loops=1)
        )
    )
    looped.load_state_dict(
        {k.replace("backbone.", "backbone.gpt2."): v for k, v in plain.state_dict().items()}
    )
    torch.testing.assert_close(
        looped(plain.sample(2, 5)), plain(plain.sample(2, 5)), atol=1e-4, rtol=1e-4
    )


def test_a_backbone_with_dropout_and_no_attention_repeats_itself(cli, tiny, write):
    write(RECURRENT, "mine.py")
    sweep = tiny("code: mine.py\nset: {backbone.kind: mine, train.optimizer: soap}")
    for folder in ("a", "b"):
        assert cli("run", sweep, "--results", folder).status == 0
    pd.testing.assert_frame_equal(cotsweep.load("a"), cotsweep.load("b"), check_exact=True)
    assert "only probes" in cli("inspect", sweep, "--results", "a").out
