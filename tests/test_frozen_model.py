"""Evaluation's quicker passes against the model's own."""

import dataclasses

import pytest
import torch
from helpers import filled, small_trial

from cotsweep.config.registry import built_in
from cotsweep.config.settings import EvalConfig, ModelConfig
from cotsweep.evaluation.base import Probe
from cotsweep.evaluation.curves import Curves
from cotsweep.evaluation.evaluate import evaluate
from cotsweep.models.chain_model import ChainModel
from cotsweep.native.tiles import tile_library
from cotsweep.system.machine import processor_features
from cotsweep.tasks.relu_mlp import ReluMlp
from cotsweep.tasks.sampling import normal, seeded

needs_amx = pytest.mark.skipif(
    "amx_bf16" not in processor_features() or not tile_library("block"), reason="needs AMX"
)


@torch.no_grad()
def shaken(mode="cot_io", heads=2, width=32, examples=6):
    """A model in which every bias and gain matters, and attention is far from even."""
    trial = small_trial(mode, ReluMlp(d=4, k=3, depth=3), examples=examples)
    size = ModelConfig(layers=2, heads=heads, width=width)
    model = ChainModel(dataclasses.replace(trial, model=size)).eval()
    for index, parameter in enumerate(model.parameters()):
        parameter += normal(seeded("shake", index), *parameter.shape) * width**-0.5
    return model


@torch.no_grad()
def test_some_targets_get_the_predictions_that_all_get():
    model = shaken()
    steps = model.sample(2, 7)
    for first, last in ((0, 1), (1, 3), (2, 3)):
        some = model.predictions_of(model.targets[first:last], steps)
        torch.testing.assert_close(some, model(steps)[first:last])


@needs_amx
@pytest.mark.parametrize(
    ("mode", "heads", "width", "examples"),
    [("cot_io", 2, 64, 40), ("cot_io", 8, 32, 32), ("cot_i", 2, 96, 17), ("icl", 1, 32, 1)],
)
@torch.no_grad()
def test_a_frozen_model_gives_the_models_outputs(mode, heads, width, examples):
    model = shaken(mode, heads, width, examples)
    frozen = model.frozen()
    steps, own = (model.shown(model.sample(3, examples, seed)) for seed in (0, 1))
    assert frozen.net is not model.net
    for given in (None, own):
        found, wanted = (list(one.rollout(steps, given)) for one in (frozen, model))
        torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)
    model.backbone.h[0].attn.c_attn.weight[0, 0] = torch.nan
    assert model.frozen()(steps)[0].isnan().all()


@needs_amx
def test_each_evaluation_sees_the_weights_of_its_time(monkeypatch):
    model, settings = shaken(), EvalConfig(prompts=20, examples=6)
    filled(evaluate, model, settings)
    model.backbone.h[1].mlp.c_proj.weight.data *= 2
    found = filled(evaluate, model, settings)
    monkeypatch.setattr(ChainModel, "frozen", lambda self: self)
    for key, curve in filled(evaluate, model, settings).items():
        assert found[key].risk == pytest.approx(curve.risk, rel=2e-5)


def test_a_users_probe_gets_the_model_itself():
    class Own(Probe):
        kind = "own"

        def predict(self, batch):
            seen.append(batch.model)
            return []

    model, seen, registry = shaken(), [], {**built_in(), "probe": {"own": Own}}
    list(evaluate(model, EvalConfig(prompts=20, examples=6), Curves(), registry=registry))
    assert seen == [model]
