"""Tasks whose steps are symbols."""

import pytest
import torch
from helpers import filled, small_trial
from test_model import shaken, slow_answers
from torch.nn.functional import cross_entropy

import cotsweep
from cotsweep.config.settings import EvalConfig
from cotsweep.evaluation.evaluate import evaluate
from cotsweep.evaluation.prompts import evaluation_chunks
from cotsweep.sweep import load_sweeps

SHIFT = """\
import torch
import cotsweep

class Shift(cotsweep.TokenTask):
    kind = "shift"
    vocabulary: int = 5

    def chain(self, x, generator):
        s = (x + torch.randint(self.vocabulary, (len(x), 1, 1), generator=generator)) % 5
        return [x, s, s.sum(-1, keepdim=True) % self.vocabulary]
"""


@pytest.fixture
def shift(tiny, write):
    def sweep(settings="", code=SHIFT):
        write(code, "shift.py")
        return tiny(f"code: shift.py\nset: {{task.kind: shift, task.d: 3, {settings}}}")

    return sweep


@pytest.fixture
def task(shift):
    return load_sweeps([shift()])[0].jobs[0].trial.task


def test_the_loss_is_torchs_cross_entropy_summed_over_a_steps_symbols(task):
    logits = torch.randn(2, 4, 3, 5, generator=torch.Generator().manual_seed(0))
    target = torch.arange(24).reshape(2, 4, 3) % 5
    expected = cross_entropy(logits.movedim(-1, 1), target, reduction="none").sum(-1)
    torch.testing.assert_close(task.loss(logits, target.float(), 1), expected)


@torch.no_grad()
def test_the_chosen_symbols_are_fed_back_and_scored(task):
    model, settings = shaken(small_trial("cot_io", task)), EvalConfig(prompts=40, examples=3)
    ((chain, _),) = evaluation_chunks(task, settings)
    logits = slow_answers(model, chain, chain, feed_back=True)
    assert task.feed_back(logits[0], 1).equal(logits[0].argmax(-1).float())
    torch.testing.assert_close(model.rollout(chain).y, logits[-1], atol=1e-4, rtol=1e-4)
    right = (logits[-1].argmax(-1) == chain[-1]).float().mean((0, 2)).numpy()
    curve = filled(evaluate, model, settings)["model", "composed", 2]
    assert curve.metrics["accuracy"].risk == pytest.approx(right)
    assert curve.risk == pytest.approx(1 - right)


def test_every_mode_runs_and_the_baseline_is_at_chance(cli, shift, write):
    shift("eval.prompts: 200")
    write("include: sweep.yaml\ngrid: {mode: [icl, cot_i, cot_io, cot_internal]}", "modes.yaml")
    assert cli("run", "modes.yaml").status == 0
    rows = cotsweep.load("results", metric="accuracy").query("probe == 'composed'")
    assert set(rows["mode"].dropna()) == {"icl", "cot_i", "cot_io", "cot_internal"}
    assert set(rows["predictor"]) == {"model", "ignoring_x"}
    assert rows.query("predictor != 'model'")["value"].mean() == pytest.approx(1 / 5, abs=0.04)


def test_a_token_task_is_learned_without_any_example(cli, shift):
    training = "train: {examples: 0, pool: 1, steps: 120, batch: 32, lr: 0.02}, model.size: 1/2/32"
    copy = SHIFT.replace("s.sum(-1, keepdim=True)", "s[..., :1]")
    assert cli("run", shift(training, copy)).status == 0
    assert cotsweep.table("results", sweep="sweep")["accuracy_at_N"].item() == 1


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("train.noise: 0.1", "train.noise cannot be added to symbols"),
        ("eval.noise: 0.1", "eval.noise cannot be added to symbols"),
        ("eval.input_scale: 2", "x is symbols"),
        ("task.vocabulary: 3", "other symbols than 0 to 2"),
    ],
)
def test_what_makes_no_sense_for_symbols_is_refused(cli, shift, settings, words):
    status, _, err = cli("plan", shift(settings))
    assert status == 2
    assert words in err
