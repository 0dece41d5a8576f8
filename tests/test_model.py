import pytest
import torch
from helpers import filled, small_trial
from torch.nn.functional import gelu

from cotsweep.bench.plain import PlainModel
from cotsweep.config.settings import EvalConfig, ModelConfig
from cotsweep.evaluation.evaluate import evaluate
from cotsweep.evaluation.inspection import trace
from cotsweep.evaluation.prompts import evaluation_chunks
from cotsweep.models import fast_gpt2
from cotsweep.models.chain_model import ChainModel
from cotsweep.models.trial import Trial
from cotsweep.native import kernels
from cotsweep.tasks.deep_linear import DeepLinear
from cotsweep.tasks.relu_mlp import ReluMlp

CASES = [
    *((mode, ReluMlp(d=4, k=3)) for mode in ("icl", "cot_i", "cot_io")),
    ("cot_io", ReluMlp(d=4, widths=(3, 5))),
    *((mode, DeepLinear(d=3)) for mode in ("cot_2", "cot_3", "cot_6")),
]


def shaken(trial):
    """A model in which every weight matters."""
    model, generator = ChainModel(trial), torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data += 0.15 * torch.randn(parameter.shape, generator=generator)
    return model.eval()


def slow_answers(model, context, own, feed_back):
    """Token by token through transformers' GPT-2: each output's predictions [batch, n, width]."""
    answers, task = [], model.trial.task
    for n in range(own[0].shape[1]):
        tokens = [
            model.read_in[name](step[:, i])
            for i in range(n)
            for name, step in zip(model.names, context, strict=True)
        ]
        step, outputs = own[0][:, n], []
        for role, target in enumerate(model.targets):
            tokens.append(model.read_in[model.names[role]](step))
            hidden = model.net.outputs(torch.stack(tokens, dim=1))[:, -1]
            outputs.append(model.read_out[model.names[target]](hidden))
            chosen = task.feed_back(outputs[-1][:, None], model.trial.shown_steps[target])
            step = chosen[:, 0] if feed_back else own[target][:, n]
        answers.append(outputs)
    return [torch.stack(column, dim=1) for column in zip(*answers, strict=True)]


@pytest.mark.parametrize(("mode", "task"), CASES)
@torch.no_grad()
def test_no_prediction_sees_its_target_or_anything_later(mode, task):
    model = shaken(small_trial(mode, task))
    steps = model.shown(model.sample(2, 5))
    forced, fed_back = model.rollout(steps)
    for n in range(5):
        for role in range(model.period):
            altered = [step.clone() for step in steps]
            altered[role][:, n] += 1
            for kind, before, after in zip(
                ("forced", "fed"), (forced, fed_back), model.rollout(altered), strict=True
            ):
                for read_at, (a, b) in enumerate(zip(before, after, strict=True)):
                    sees_own = role <= read_at if kind == "forced" else role == 0
                    expected = [m > n or (m == n and sees_own) for m in range(5)]
                    assert (a != b).any(2).any(0).tolist() == expected


@pytest.mark.parametrize(("mode", "task"), CASES)
@torch.no_grad()
def test_the_fast_rollout_equals_a_token_by_token_one(mode, task):
    model = shaken(small_trial(mode, task))
    true, other = (model.shown(model.sample(3, 7, seed)) for seed in (0, 1))
    corrupted = [true[0], *other[1:]]
    for context, own in ((true, None), (corrupted, true)):
        for fast, feed_back in zip(model.rollout(context, own), (False, True), strict=True):
            torch.testing.assert_close(
                fast, slow_answers(model, context, true, feed_back), atol=1e-4, rtol=1e-4
            )
    answer = model.predict([step[:, :4] for step in model.sample(3, 7)], true[0][:, 4])
    torch.testing.assert_close(answer, model.rollout(true)[1][-1][:, 4], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("compiler", [True, False])
@pytest.mark.parametrize(("heads", "width"), [(2, 16), (1, 20), (2, 64)])
def test_the_twin_has_the_outputs_and_gradients_of_transformers_gpt2(
    monkeypatch, compiler, heads, width
):
    if not compiler:
        monkeypatch.setattr(fast_gpt2, "library", lambda *_, **__: None)
    trial = Trial(task=ReluMlp(d=4, k=3), model=ModelConfig(layers=2, heads=heads, width=width))
    model, plain = shaken(trial), PlainModel(trial)
    plain.load_state_dict(model.state_dict() | {"backbone.wte.weight": plain.backbone.wte.weight})
    chain, outputs = model.sample(2, 19), []
    for net in (model, plain):
        outputs.append(net(chain))
        sum(output.sin().mean() for output in outputs[-1]).backward()
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    theirs = dict(plain.named_parameters())
    for name, parameter in model.named_parameters():
        torch.testing.assert_close(parameter.grad, theirs[name].grad, atol=2e-5, rtol=1e-3)
    torch.testing.assert_close(
        model.rollout(chain)[1][-1], plain.rollout(chain), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_kernels_match_torch_at_every_vector_width_and_with_extreme_inputs(lanes):
    native, heads = fast_gpt2.library("kernels", HEAD=20, LANES=lanes), 2
    generator = torch.Generator().manual_seed(0)

    def check(ours, theirs, *inputs):
        found = []
        for function, dtype in ((ours, torch.float32), (theirs, torch.float64)):
            leaves = [x.to(dtype).requires_grad_() for x in map(torch.clone, inputs)]
            out = function(*leaves)
            slopes = torch.linspace(-1, 1, out.numel(), dtype=dtype).view_as(out)
            found.append([out, *torch.autograd.grad(out, leaves, slopes)])
        for a, b in zip(*found, strict=True):
            torch.testing.assert_close(
                a.double(), b, rtol=0, atol=1e-4 * (1 + b.abs().max().item())
            )

    for tokens, stride, size in [(1, 1, 1), (17, 1, 1), (53, 3, 1), (40, 1, 8)]:
        asked = torch.arange(0, tokens, stride)
        check(
            lambda qkv, asked=asked: kernels.CausalAttention.apply(qkv, asked, heads, native),
            lambda qkv, at=asked: fast_gpt2._attend(qkv.chunk(3, -1), heads, None)[:, at],
            size * torch.randn(2, tokens, 120, generator=generator),
        )
    for size in (0.3, 30):
        shapes = [(5, 20), (20, 80), (80,), (80, 20)]
        check(
            lambda *inputs: kernels.FeedForward.apply(*inputs, native),
            lambda x, up, bias, down: gelu(x @ up + bias, approximate="tanh") @ down,
            *(size * torch.randn(shape, generator=generator) for shape in shapes),
        )


def test_kernels_fall_back_with_a_note_where_there_is_no_compiler(monkeypatch, caplog):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert fast_gpt2.library.__wrapped__("kernels", HEAD=8) is None
    assert "no-such-compiler" in caplog.text


@pytest.mark.parametrize("perturbation", [{}, {"wrong": 0.5}])
@torch.no_grad()
def test_risks_are_squared_errors_over_d_on_the_true_query(perturbation):
    model, settings = shaken(small_trial()), EvalConfig(prompts=24, examples=6, **perturbation)
    curves = filled(evaluate, model, settings)
    ((true, shown),) = evaluation_chunks(model.trial.task, settings)
    forced, fed_back = (slow_answers(model, shown, true, feed) for feed in (False, True))
    for probe, layer, answer in [
        ("composed", 2, fed_back[1]),
        ("per_layer", 1, forced[0]),
        ("per_layer", 2, forced[1]),
    ]:
        expected = (answer - true[layer]).square().sum(-1).mean(0) / 4
        assert curves["model", probe, layer].risk == pytest.approx(expected.numpy(), rel=1e-3)


@torch.no_grad()
def test_a_tied_and_copying_start_carries_a_wide_step_from_read_in_to_read_out():
    size = ModelConfig(layers=2, heads=4, width=64, init="tuned", tied=0.3, copying=0.4)
    model = ChainModel(Trial(task=ReluMlp(k=32), model=size))
    attention = model.backbone.h[1].attn
    through = attention.c_attn.weight[:, 128:] @ attention.c_proj.weight
    torch.testing.assert_close(through[16:, 16:], 0.4 * torch.eye(48), atol=1e-5, rtol=0)
    carried = model.read_out["step"].weight @ through.T @ model.read_in["step"].weight
    torch.testing.assert_close(carried / carried[0, 0], torch.eye(32), atol=1e-5, rtol=0)
    weights = trace(model.eval(), model.sample(8, 20))[0][1].mean(0)
    assert weights[:, 30:].max() < 0.1  # no head starts on the filtering pattern


def test_the_tuned_start_looks_back_whatever_the_content():
    model = ChainModel(Trial(model=ModelConfig(layers=2, heads=4, width=64, init="tuned")))
    first, second = (weights.mean(0) for weights in trace(model.eval(), model.sample(8, 20))[0])
    for head in (0, 1):
        by_distance = [float(first[head].diagonal(-back).mean()) for back in range(30)]
        assert max(by_distance) == by_distance[head + 1] > 0.5
    assert second[:, 30:].max() < 0.1  # no head starts on the filtering pattern
