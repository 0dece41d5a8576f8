"""The mode cot_internal, and the blind probe that tells whether a model reads its steps."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import filled, small_trial

import cotsweep
from cotsweep.config.settings import EvalConfig
from cotsweep.evaluation.evaluate import evaluate
from cotsweep.models.chain_model import ChainModel
from cotsweep.report.plots.generic import DIRECT
from cotsweep.tasks.relu_mlp import ReluMlp
from cotsweep.training import gradients, schedule
from cotsweep.training.batches import training_batch

CPU, DEEP = torch.device("cpu"), ReluMlp(d=4, k=3, depth=3)


def shaken(trial):
    model, generator = ChainModel(trial), torch.Generator().manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn(weight.shape, generator=generator)
    return model


@pytest.mark.parametrize(("step", "share"), [(0, 1), (9, 0.5), (18, 0), (29, 0)])
def test_the_loss_is_cot_is_and_a_fading_share_of_the_steps_loss(step, share):
    trial = small_trial("cot_internal", DEEP)
    model, batch = shaken(trial), training_batch(trial, step, CPU)
    plain = ChainModel(small_trial("cot_i", DEEP))
    plain.load_state_dict(model.state_dict(), strict=False)
    on_y = gradients.weighted_loss(plain, *training_batch(plain.trial, step, CPU))
    at_x = model.net.outputs(model.embed(batch.inputs))[:, ::4]
    on_steps = [
        (read_out(at_x) - target).square().sum(-1).mean()
        for read_out, target in zip(model.step_read_outs, batch.targets[1:3], strict=True)
    ]
    expected = (on_y + share * sum(on_steps) / 2).item()
    assert gradients.eager_backward(model, batch).item() == pytest.approx(expected, rel=1e-5)
    padded = gradients.compiled_backward(gradients.weighted_loss, model, batch)
    assert padded.item() == pytest.approx(expected, rel=1e-5)


def test_fade_counts_for_cot_internal_alone_and_decides_what_a_longer_run_shares():
    assert small_trial("cot_i", fade=0.3).id == small_trial("cot_i").id
    assert small_trial("CoT-internal").id == small_trial("cot_internal", fade=0.6).id
    short = small_trial("cot_internal").train
    assert not schedule.same_until(short, dataclasses.replace(short, steps=60), 10)
    fixed = small_trial("cot_internal", fade=0.5, curriculum_steps=20).train
    assert schedule.same_until(fixed, dataclasses.replace(fixed, steps=60), 10)


@pytest.mark.parametrize("prompts", [20, 65])  # the second leaves a chunk of one prompt
def test_blind_changes_the_risk_only_of_a_model_that_reads_its_steps(prompts):
    model, settings = shaken(small_trial("cot_i")), EvalConfig(prompts=prompts, examples=6)

    def change():
        curves = filled(evaluate, model, settings)
        return curves["model", "blind", 2].risk - curves["model", "composed", 2].risk

    assert change()[0] == 0  # the query's own steps come after its answer
    assert np.abs(change()[1:]).min() > 1e-5
    model.read_in["step"].weight.data.zero_()
    assert np.abs(change()).max() == 0


def test_it_is_labelled_as_our_addition_and_never_drawn_as_cot_i(cli, tiny):
    assert cli("run", tiny("grid: {mode: [icl, cot_i, cot_internal]}")).status == 0
    series = {*pd.read_csv("results/figures/sweep.csv")["series"]}
    assert series == {"ICL", "CoT-I", "CoT-internal (ours)", "Bayes limit", *DIRECT}
    assert {*cotsweep.load("results").query("probe == 'blind'")["mode"]} == {
        "cot_i",
        "cot_internal",
    }
    assert "fade" not in cli("plan", "sweep.yaml").out
