"""The hooks of a user's task, and a user's probes and baselines: used, or refused."""

import json
from pathlib import Path

import pytest
import torch

import cotsweep
from cotsweep.evaluation.prompts import evaluation_chunks
from cotsweep.models.chain_model import ChainModel
from cotsweep.sweep import load_sweeps
from cotsweep.training.trainer import Trainer

CPU = torch.device("cpu")
TASK = """\
import torch
import cotsweep

class Mine(cotsweep.Task):
    kind = "mine"
    d: int = 4

    def chain(self, x, generator):
        return [x, x.sign(), x.sign().prod(-1, keepdim=True)]

"""
BACKBONES = """\
import torch
import cotsweep

class Net(torch.nn.Module):
    def __init__(self, gpt2):
        super().__init__()
        self.roles, self.gpt2 = torch.nn.Embedding(3, gpt2.config.n_embd), gpt2

    def forward(self, x):
        roles = self.roles(torch.arange(x.shape[1]) % 3)
        return self.gpt2(inputs_embeds=x + roles).last_hidden_state

class Roles(cotsweep.Backbone):
    kind = "roles"

    def build(self, gpt2):
        return Net(gpt2)

class Plain(cotsweep.Backbone):
    kind = "plain"

    def build(self, gpt2):
        return torch.nn.Linear(gpt2.config.n_embd, gpt2.config.n_embd)
"""
MEASURES = """\
import cotsweep

class Negated(cotsweep.Probe):
    kind = "negated"

    def predict(self, batch):
        yield batch.model.targets[-1], -batch.rollout.y

class Zero(cotsweep.Baseline):
    kind = "zero"

    def estimate(self, chunk):
        yield chunk.score("composed", chunk.task.layers[-1], 0 * chunk.true[-1])
"""


@pytest.fixture
def mine(tiny, write):
    """Writes the task with these further lines in its class, and gives its sweep's job."""

    def job(*lines, more=""):
        write(TASK + "".join(f"    {line}\n" for line in lines), "mine.py")
        sweep = tiny(f"code: mine.py\nset: {{task.kind: mine, {more}}}")
        return load_sweeps([sweep])[0].jobs[0]

    return job


def test_a_tasks_loss_is_what_trains_and_its_risk_what_is_stored(cli, mine):
    usual = float(Trainer(mine().trial, CPU).train_step())
    job = mine(
        "def loss(self, p, t, step): return 3 * (p - t).square().sum(-1)",
        "def risk(self, p, t, step): return t.abs().sum(-1)",
    )
    assert float(Trainer(job.trial, CPU).train_step()) == pytest.approx(3 * usual)
    assert job.trial.task.identity["hooks"] == ["loss", "risk"]  # the first release ignored them
    assert cli("run", "sweep.yaml").status == 0
    assert set(cotsweep.load("results").query("probe == 'composed'")["risk"]) == {1}
    assert cotsweep.load_model("results", job.id, "mine.py").trial.id == job.id


@torch.no_grad()
def test_a_tasks_read_out_and_feed_back_shape_the_rollout(mine):
    job = mine(
        "def read_out(self, step, width):",
        "    return torch.nn.Sequential(super().read_out(step, width), torch.nn.Tanh())",
        "def feed_back(self, prediction, step): return prediction.sign()",
        more="model.init: tuned",
    )
    model = ChainModel(job.trial)
    x, s, y = model.sample(2, 1)
    rollout = model.rollout([x, s, y])
    assert isinstance(model.read_out["y"][1], torch.nn.Tanh)
    torch.testing.assert_close(rollout.y, model([x, rollout.fed_back[0].sign(), y])[1])


def test_a_tasks_own_baselines_are_stored(cli, mine):
    mine(
        "def baselines(self, settings): return {'opposite': self.opposite}",
        "def opposite(self, chunk): yield chunk.score('composed', 2, -chunk.true[2])",
    )
    assert cli("run", "sweep.yaml").status == 0
    assert set(cotsweep.load("results").query("predictor == 'opposite'")["risk"]) == {2**2 / 4}


def test_a_field_may_still_have_the_name_of_a_hook(cli, mine):
    job = mine("loss: str = 'square'", "risk: float = 0.5", "baselines: bool = False")
    assert "hooks" not in job.trial.task.identity
    assert cli("run", "sweep.yaml").status == 0


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("def setle(self): pass", "did you mean 'settle'"),
        ("def baseline(self, settings): pass", "did you mean 'baselines'"),
        ("def feedback(self, p, step): pass", "did you mean 'feed_back'"),
        ("input_curriculum = False", "did you mean 'input_curricula'"),
        ("def loss(self, p, t): pass", "loss(self, prediction, target, step)"),
        ("baselines = ['ridge']", "baselines(self, settings)"),
        ("def loss(self, p, t, step): return (p - t).square().mean()", "[prompts, examples]"),
        ("def risk(self, p, t, step): return p - t", "[prompts, examples]"),
        ("def loss(self, p, t, step): return nothing", "mine.py:11: NameError"),
    ],
)
def test_a_misspelt_or_faulty_hook_is_refused(cli, write, tiny, line, words):
    write(f"{TASK}    {line}\n", "mine.py")
    status, _, err = cli("run", tiny("code: mine.py\nset: {task.kind: mine}"))
    assert (status, Path("results").exists()) == (2, False)
    assert words in err


def test_a_curriculum_that_flattens_the_labels_is_warned_of_and_can_be_declined(cli, mine):
    mine(more="train.grow_dims: 0.5")
    assert "step 2 of the task 'mine' constant" in cli("plan", "sweep.yaml").out
    job = mine("input_curricula = False", more="train.grow_dims: 0.5, train.grow_rank: 0.8")
    assert (job.trial.train.grow_dims, job.trial.train.grow_rank) == (0, 0)
    assert "note:" not in cli("plan", "sweep.yaml").out


def test_an_own_embedding_trains_under_a_new_id_while_positions_stay_fixed(write):
    write(BACKBONES, "nets.py")
    write("include: base\ncode: nets.py\nset: {backbone.kind: roles}")
    moved = {}
    for overrides in ([], ["train.own_embeddings=false"]):
        trainer = Trainer(load_sweeps(["sweep.yaml"], "smoke", overrides)[0].jobs[0].trial, CPU)
        tables = [trainer.model.backbone.roles.weight, trainer.model.backbone.gpt2.wpe.weight]
        before = [table.clone() for table in tables]
        for _ in range(3):
            trainer.train_step()
        moved[trainer.trial.id] = [not a.equal(b) for a, b in zip(tables, before, strict=True)]
    assert list(moved.values()) == [[True, False], [False, False]]


def test_arms_that_start_differently_are_warned_of_and_recorded(cli, write):
    write(BACKBONES, "nets.py")
    write("include: base\ncode: nets.py\ngrid: {backbone.kind: [gpt2, roles, plain]}")
    ended = cli("run", "sweep.yaml", "--scale=smoke")
    assert "the tuned start goes to gpt2, roles, but not to plain" in ended.out
    record = json.loads(Path("results/requests/sweep-smoke.json").read_text())
    assert [trial.get("start") for trial in record["trials"]] == [None, None, "read-ins"]
    assert "note:" not in cli("plan", "sweep.yaml", "--scale=smoke", "--set=model.init=gpt2").out


def test_own_probes_and_baselines_run_on_stored_models_and_follow_their_code(
    cli, tiny, write, steps
):
    cli("run", tiny())
    steps.clear()
    for gain in (0, 2):
        write(MEASURES.replace("0 *", f"{gain} *").replace("-batch", f"{-gain} * batch"), "m.py")
        assert (cli("run", tiny("code: m.py")).status, steps) == (0, [])
        risks = cotsweep.load("results", sweep="sweep").query("n == 4")
        (job,) = load_sweeps(["sweep.yaml"])[0].jobs
        ((chain, _),) = evaluation_chunks(job.trial.task, job.evals[0])
        y = chain[-1][:, 4]
        answer = cotsweep.load_model("results", job.id).rollout(chain).y[:, 4].detach()
        for rows, error in [("predictor == 'zero'", y), ("probe == 'negated'", y + gain * answer)]:
            expected = float(error.square().mean()) / 3
            assert risks.query(rows)["risk"].item() == pytest.approx(expected, rel=1e-4)
