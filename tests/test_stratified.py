"""Stratified prompts estimate the same risks, with less noise."""

import numpy as np
import pytest
import torch
from helpers import filled, small_trial

from cotsweep.config.settings import EvalConfig
from cotsweep.evaluation.evaluate import evaluate, evaluate_baselines
from cotsweep.evaluation.prompts import samples, stratified_pick
from cotsweep.models.chain_model import ChainModel
from cotsweep.tasks.relu_mlp import ReluMlp
from cotsweep.tasks.sampling import normal, seeded


@pytest.mark.parametrize("kept", [2, 1])
def test_every_candidate_has_the_same_expected_weight(kept):
    y = normal(seeded("y"), 1, 5, 1) * torch.tensor([2, 0.1, 1, 4])[:, None, None]
    total, repeats = torch.zeros(4, dtype=torch.float64), 6000
    for repeat in range(repeats):
        picked, weights = stratified_pick(y, 2, seeded(repeat))
        total.index_add_(0, picked[:kept], weights[:kept] / kept)
    np.testing.assert_allclose(total / repeats, 1 / 4, rtol=0.15)  # three standard errors


def test_functions_that_are_all_constant_weigh_the_same():
    picked, weights = stratified_pick(torch.ones(16, 3, 1), 8, seeded(0))
    assert (len({*picked.tolist()}), {*weights.tolist()}) == (8, {1.0})


def test_a_model_that_predicts_zero_scores_one_with_half_the_variance():
    model = ChainModel(small_trial("icl", ReluMlp(d=4, k=2)))
    model.read_out["y"].bias.data.zero_()
    plain, stratified = (
        filled(evaluate, model, EvalConfig(prompts=6000, examples=6, stratified=on))
        for on in (False, True)
    )
    plain, stratified = plain["model", "composed", 2], stratified["model", "composed", 2]
    assert stratified.risk.mean() == pytest.approx(1, abs=0.03)
    assert stratified.risk == pytest.approx(np.ones(7), abs=4 * stratified.stderr.max())
    assert np.square(stratified.stderr).mean() < 0.5 * np.square(plain.stderr).mean()


def test_the_baselines_keep_their_reference_values():
    settings = EvalConfig(prompts=3000, examples=4, stratified=True)
    curves = filled(evaluate_baselines, ReluMlp(d=10, k=4), settings)
    fitted = curves["least_squares", "per_layer", 2].risk
    assert fitted[[1, 2, 4]] == pytest.approx([0.690, 0.450, 0.101], abs=0.05)
    assert curves["bayes", "per_layer", 1].risk[0] == pytest.approx(1 - 1 / np.pi, abs=0.04)


def test_descent_is_centred_by_the_weights_of_the_functions_that_were_picked():
    settings = EvalConfig(prompts=64, examples=60, stratified=True)
    curves = filled(evaluate_baselines, ReluMlp(d=2, k=2), settings)
    assert curves["relu_descent_centred", "per_layer", 1].risk[-10:].mean() < 0.005


def test_wrong_steps_are_those_of_ordinary_functions_and_not_of_large_ones():
    settings = EvalConfig(prompts=640, examples=20, stratified=True, wrong=1)
    chunks = [sample.prompts for sample in samples(ReluMlp(d=2, k=1), settings)]
    true, shown = (torch.cat([c[side][1] for c in chunks]).square().mean() for side in (0, 1))
    assert shown == pytest.approx(2, rel=0.15)
    assert true > 3
