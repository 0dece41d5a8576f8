"""The bf16 kernels, with each kind of product that this processor has."""

import copy
import dataclasses
import io

import pytest
import torch
from helpers import small_trial
from test_model import shaken
from test_plugins import EXAMPLES, backbone
from transformers import GPT2Config, GPT2Model

from cotsweep.models import fast_gpt2
from cotsweep.models.backbones.gpt2 import Gpt2
from cotsweep.models.backbones.llama import Llama
from cotsweep.native import blocks, tiles
from cotsweep.system import machine
from cotsweep.system.machine import processor_features
from cotsweep.training.batches import training_batch
from cotsweep.training.gradients import eager_backward, weighted_loss
from cotsweep.training.optimizers import Soap
from cotsweep.training.trainer import Trainer

CPU = torch.device("cpu")


def pretend(monkeypatch, features):
    monkeypatch.setattr(machine, "processor_features", lambda: features)
    monkeypatch.setattr(tiles, "tile_library", tiles.tile_library.__wrapped__)


@pytest.fixture(
    params=["avx2", "avx512_vnni", "avx512_bf16", "avx512_bf16 amx_bf16"],
    ids=["avx2", "vnni", "avx512", "amx"],
)
def processor(request, monkeypatch):
    if not set(request.param.split()) <= set(processor_features().split()):
        pytest.skip(f"this processor lacks {request.param}")
    pretend(monkeypatch, request.param)
    assert tiles.tile_library("block") is not None


def shaken_gpt2(layers, heads, width, gain=1.0):
    """One in which every parameter matters."""
    torch.manual_seed(0)
    sizes = dict(n_layer=layers, n_head=heads, n_embd=width, n_positions=310, vocab_size=1)
    gpt2 = GPT2Model(GPT2Config(**sizes, bos_token_id=None, eos_token_id=None)).eval()
    gpt2.wte.requires_grad_(False)
    for parameter in gpt2.parameters():
        size = gain / len(parameter) ** 0.5 if parameter.dim() == 2 else 0.3
        parameter.data += size * torch.randn_like(parameter)
    return gpt2


def in_bf16(gpt2, tokens, positions):
    with torch.autocast("cpu", torch.bfloat16):
        return fast_gpt2.prefill(gpt2, tokens, positions)


def in_transformers(gpt2, tokens, positions):
    return gpt2(inputs_embeds=tokens).last_hidden_state[:, positions]


def outputs_and_gradients(run, gpt2, tokens, positions):
    tokens = tokens.to(gpt2.dtype).requires_grad_()
    leaves = {"tokens": tokens} | {n: p for n, p in gpt2.named_parameters() if p.requires_grad}
    outputs = run(gpt2, tokens, positions)
    slopes = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(1))
    gradients = torch.autograd.grad(outputs, list(leaves.values()), slopes.to(outputs.dtype))
    return {"outputs": outputs.detach(), **dict(zip(leaves, gradients, strict=True))}


def assert_like_transformers(gpt2, tokens, positions, tolerance):
    ours = outputs_and_gradients(in_bf16, gpt2, tokens, positions)
    exact = outputs_and_gradients(in_transformers, copy.deepcopy(gpt2).double(), tokens, positions)
    for name, value in exact.items():
        error = ours[name] - value
        assert error.norm() < tolerance * value.norm(), name
        assert error.abs().max() < 2 * tolerance * value.abs().max(), name


@pytest.mark.parametrize(
    ("layers", "heads", "width", "batch", "length", "stride"),
    [
        (2, 4, 128, 2, 303, 1),
        (3, 4, 64, 5, 90, 3),
        (2, 5, 80, 3, 33, 2),  # the last tile overhangs
        (1, 2, 32, 1, 1, 1),
        (1, 2, 32, 9, 32, 1),
        (2, 3, 60, 2, 65, 1),  # heads straddle tiles
        (1, 2, 144, 2, 47, 5),  # and span three
        (2, 3, 18, 3, 7, 2),
        (2, 4, 64, 9, 8, 1),  # short prompts share tiles, and the last tile has one
        (2, 2, 32, 7, 11, 3),
        (1, 2, 32, 4, 16, 1),
        (1, 2, 32, 3, 17, 1),
        (1, 2, 32, 35, 1, 1),
    ],
)
def test_outputs_and_gradients_are_those_of_transformers(
    processor, monkeypatch, layers, heads, width, batch, length, stride
):
    monkeypatch.delattr(fast_gpt2, "_linear")  # so that nothing can fall back
    gpt2, positions = shaken_gpt2(layers, heads, width), torch.arange(0, length, stride)
    assert_like_transformers(gpt2, torch.randn(batch, length, width), positions, 0.025)


def error_of_the_queries_gradient(length):
    """Where all keys, and all values, have a large part in common, as in a trained model."""
    gpt2, positions = shaken_gpt2(1, 2, 64), torch.arange(length)
    gpt2.h[0].attn.c_attn.bias.data[64:] = 10 * torch.randn(128)
    tokens = torch.randn(3, length, 64)
    ours, exact = (
        outputs_and_gradients(way, model, tokens, positions)["h.0.attn.c_attn.weight"][:, :64]
        for way, model in ((in_bf16, gpt2), (in_transformers, copy.deepcopy(gpt2).double()))
    )
    return float((ours - exact).norm() / exact.norm())


@pytest.mark.parametrize("length", [9, 70])
def test_what_keys_have_in_common_gives_the_queries_no_false_gradient(processor, length):
    assert error_of_the_queries_gradient(length) < 0.08


def test_nor_does_it_without_the_kernels_as_on_a_gpu(monkeypatch):
    pretend(monkeypatch, "asimd")
    monkeypatch.setattr(fast_gpt2, "library", lambda *_, **__: None)
    assert error_of_the_queries_gradient(70) < 0.08


@pytest.mark.parametrize("kind", ["llama", "looped"])
def test_backbones_from_transformers_attend_in_fp32(monkeypatch, kind):
    own = Llama() if kind == "llama" else backbone(EXAMPLES / "looped.py", kind)
    model, exact = (
        shaken(dataclasses.replace(small_trial(precision=precision), backbone=own))
        for precision in ("bf16", "fp32")
    )
    exact.load_state_dict(model.state_dict())
    chain = model.sample(2, 5)
    torch.testing.assert_close(model.rollout(chain), exact.rollout(chain), rtol=0, atol=0)
    attend, outputs = torch.nn.functional.scaled_dot_product_attention, []
    monkeypatch.setattr(
        torch.nn.functional,
        "scaled_dot_product_attention",
        lambda *args, **kwargs: (outputs.append(attend(*args, **kwargs)), outputs[-1])[1],
    )
    eager_backward(model, training_batch(model.trial, 0, CPU))
    assert {output.dtype for output in outputs} == {torch.float32}


@torch.no_grad()
def test_a_model_whose_weights_are_cast_to_bf16_runs_in_it():
    gpt2, tokens, positions = shaken_gpt2(1, 2, 32), torch.randn(2, 9, 32), torch.arange(9)
    exact = in_transformers(gpt2, tokens, positions)
    ours = fast_gpt2.prefill(gpt2.bfloat16(), tokens.bfloat16(), positions)
    assert ours.dtype == torch.bfloat16
    assert (ours - exact).norm() < 0.04 * exact.norm()


@pytest.mark.parametrize("own", [Gpt2(), Llama()], ids=["gpt2", "llama"])
def test_the_loss_compiles_as_one_graph(own):
    model = shaken(dataclasses.replace(small_trial(precision="bf16"), backbone=own))
    batch = training_batch(model.trial, 0, CPU)
    torch.compiler.reset()
    compiled = torch.compile(weighted_loss, backend="eager", fullgraph=True)(model, *batch)
    torch.testing.assert_close(compiled, weighted_loss(model, *batch), rtol=0.02, atol=0)


def test_extreme_scores_and_activations_stay_finite_and_close(processor):
    gpt2, positions = shaken_gpt2(1, 2, 32, gain=10), torch.arange(70)
    tokens = 100 * torch.randn(2, 70, 32) + 1000
    ours = outputs_and_gradients(in_bf16, gpt2, tokens, positions)
    assert all(value.isfinite().all() for value in ours.values())
    exact = in_transformers(gpt2, tokens, positions)
    assert (ours["outputs"] - exact).norm() < 0.03 * exact.norm()  # bf16 itself gives up to 0.023


@torch.no_grad()
@pytest.mark.parametrize(
    ("length", "changes"), [(70, (0, 1, 15, 16, 31, 32, 33, 69)), (9, range(9))]
)
def test_no_output_sees_a_later_token_or_another_prompt(processor, length, changes):
    gpt2, positions = shaken_gpt2(2, 2, 32), torch.arange(length)
    tokens = torch.randn(3, length, 32)
    before = in_bf16(gpt2, tokens, positions)
    # In integer products a tile's tokens share an exponent, so one can move another's rounding.
    rounding = 0 if machine.has_bf16() else 0.05
    for changed in changes:
        altered = tokens.clone()
        altered[1, changed] = 5 * torch.randn(32)
        differs = ((in_bf16(gpt2, altered, positions) - before).abs() > rounding).any(2)
        assert differs[1, changed] and not differs[1, :changed].any() and not differs[::2].any()


def test_a_nan_is_not_hidden(processor):
    for name, parameter in (gpt2 := shaken_gpt2(1, 2, 32)).h.named_parameters():
        kept = parameter.data.clone()
        parameter.data.view(-1)[0] = torch.nan
        assert in_bf16(gpt2, torch.randn(1, 5, 32), torch.arange(5)).isnan().any(), name
        parameter.data = kept


@pytest.mark.parametrize(("features", "width"), [("asimd", 32), (processor_features(), 30)])
def test_other_processors_and_odd_heads_fall_back(monkeypatch, features, width):
    pretend(monkeypatch, features)
    monkeypatch.delattr(blocks, "run_blocks")
    monkeypatch.setattr(fast_gpt2, "library", lambda *_, **__: None)
    gpt2 = shaken_gpt2(1, 2, width)
    assert_like_transformers(gpt2, torch.randn(2, 9, width), torch.arange(9), 0.04)


def test_a_resumed_run_has_the_bits_of_an_unbroken_one(processor):
    trial = small_trial(precision="bf16", optimizer="soap", steps=45)
    trial = dataclasses.replace(trial, model=dataclasses.replace(trial.model, width=20))
    unbroken, resumed = Trainer(trial, CPU), Trainer(trial, CPU)
    for step in range(45):
        if step in (3, 20, 33):
            torch.save(resumed.state_dict(), file := io.BytesIO())
            resumed = Trainer(trial, CPU)
            resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
        assert torch.equal(unbroken.train_step(), resumed.train_step())
    torch.testing.assert_close(unbroken.parameters, resumed.parameters, rtol=0, atol=0)


def soap(shape, precision):
    matrices = [torch.nn.Parameter(torch.zeros(shape)) for _ in range(2)]
    train = small_trial(optimizer="soap", precision=precision, beta2=0.95).train
    optimizer = Soap(matrices, train)
    assert (optimizer.kernels is not None) == (precision == "bf16")
    return optimizer


def moves(optimizer, gradients):
    matrices = optimizer.param_groups[0]["params"]
    for matrix, gradient in zip(matrices, gradients, strict=True):
        matrix.data.zero_()
        matrix.grad = gradient
    optimizer.step()
    return torch.stack(matrices).detach()


def correlated(shape, steps, decades):
    """Gradients whose sizes span these decades on each side."""
    torch.manual_seed(0)
    left, right = (
        torch.linalg.qr(torch.randn(n, n))[0] * torch.logspace(0, -decades, n) for n in shape
    )
    return 0.01 * left @ torch.randn(steps, 2, *shape) @ right.T


def saved(optimizer):
    return optimizer.state_dict()["state"][0]


@pytest.mark.parametrize("shape", [(32, 96), (80, 20), (33, 70), (5, 3)])
def test_soap_moves_as_in_fp32_from_the_same_state(processor, shape):
    exact, ours = soap(shape, "fp32"), soap(shape, "bf16")
    for step, gradients in enumerate(correlated(shape, 42, decades=1)):
        if step < 36:
            moves(exact, gradients)
            continue
        # Each takes over the other's state in turn, and a refresh falls in these steps.
        giver, taker = (ours, exact) if step % 2 else (exact, ours)
        taker.load_state_dict(copy.deepcopy(giver.state_dict()))
        expected = moves(exact, gradients)
        assert (moves(ours, gradients) - expected).norm() < 0.04 * expected.norm()
        for side in ("left", "right"):
            assert (saved(ours)[side] - saved(exact)[side]).norm() < 0.005 * saved(exact)[
                side
            ].norm()


def test_soap_finds_the_weak_directions_as_in_fp32(processor):
    left_over = []
    for optimizer in (soap((64, 96), "fp32"), soap((64, 96), "bf16")):
        for gradients in correlated((64, 96), 61, decades=2):
            moves(optimizer, gradients)
        state = saved(optimizer)
        rotated = state["right_basis"].mT @ state["right"] @ state["right_basis"]
        left_over.append(rotated.diagonal(dim1=1, dim2=2).log().mean())  # least in the eigenbasis
    assert left_over[1] < left_over[0] + 0.02


@pytest.mark.parametrize("kind", ["zero", "constant", "one entry", "rank two", "tiny", "huge"])
def test_soaps_bases_stay_orthonormal_whatever_the_gradient(processor, kind):
    shape, optimizer = (2, 40, 130), soap((40, 130), "bf16")
    torch.manual_seed(0)
    for _ in range(4):
        gradients = {
            "zero": torch.zeros(shape),
            "constant": torch.ones(shape),
            "one entry": torch.eye(1, 2 * 40 * 130).roll(777).view(shape),
            "rank two": torch.randn(2, 40, 2) @ torch.randn(2, 2, 130),
            "tiny": 1e-15 * torch.randn(shape),
            "huge": 1e12 * torch.randn(shape),
        }[kind]
        assert moves(optimizer, gradients).isfinite().all()
        for basis in (saved(optimizer)["left_basis"], saved(optimizer)["right_basis"]):
            assert (torch.linalg.svdvals(basis) - 1).abs().max() < 0.02
