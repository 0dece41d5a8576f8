import pytest
import torch

from cotsweep.config.settings import EvalConfig
from cotsweep.evaluation.prompts import evaluation_chunks
from cotsweep.tasks.base import draw
from cotsweep.tasks.deep_linear import DeepLinear, pool_of
from cotsweep.tasks.relu_mlp import ReluMlp
from cotsweep.tasks.sampling import live_scales, seeded, subspace_scales

DEEP = ReluMlp(d=4, k=6, depth=3)


def prompts(task=DEEP, **settings):
    chunks = list(
        evaluation_chunks(task, EvalConfig(**{"prompts": 640, "examples": 30} | settings))
    )
    return [
        [torch.cat(steps) for steps in zip(*side, strict=True)]
        for side in zip(*chunks, strict=True)
    ]


@pytest.mark.parametrize(
    "task",
    [
        ReluMlp(),
        ReluMlp(d=20, widths=(16, 4)),
        ReluMlp(activation="leaky_relu", slope=0.5),
        DeepLinear(),
    ],
)
def test_predicting_zero_scores_one_at_every_layer(task):
    chain = draw(task, 40_000, 2, seeded(0))
    assert tuple(step.shape[-1] for step in chain) == task.widths_of_chain
    assert [float(s.square().sum(-1).mean()) / task.d for s in chain] == pytest.approx(
        [1] * len(chain), abs=0.05
    )


@pytest.mark.parametrize(("d", "risk"), [(10, 0.69719), (20, 0.68955)])
def test_the_best_constant_for_layer_one(d, risk):
    s = draw(ReluMlp(d=d), 200_000, 1, seeded(1))[1]
    assert float(s.var(0).sum()) / d == pytest.approx(risk, abs=0.006)


def test_a_prompts_examples_share_one_function_and_prompts_do_not():
    _, s, y = (step.double() for step in draw(ReluMlp(d=4, k=3), 2, 200, seeded(2)))
    v = torch.linalg.lstsq(s, y).solution
    assert (s @ v - y).abs().max() < 1e-4
    assert (v[0] - v[1]).abs().max() > 0.1


def test_deep_linear_layers_come_from_one_orthogonal_pool():
    pool, chain = pool_of(DeepLinear()), draw(DeepLinear(), 50, 3, seeded(3))
    torch.testing.assert_close(pool @ pool.mT, torch.eye(5).expand(4, 5, 5))
    misfit = (chain[2][:, None] @ pool.mT - chain[3][:, None]).abs().amax((2, 3))
    assert misfit.amin(1).max() < 1e-5
    assert set(misfit.argmin(1).tolist()) == {0, 1, 2, 3}
    # Haar matrices have mean zero; QR without the correction of signs does not.
    assert pool_of(DeepLinear(pool=2000)).mean(0).abs().max() < 0.05


def test_growing_dimensions_keep_the_norm():
    x = draw(ReluMlp(), 5000, 4, seeded(4), live_scales(10, 3))[0]
    assert not x[..., 3:].any()
    assert float(x.square().sum(-1).mean()) == pytest.approx(10, rel=0.03)


def test_subspaces_have_their_rank_in_a_prompt_and_favour_no_direction_over_prompts():
    x = draw(ReluMlp(), 5000, 8, seeded(4), subspace_scales(10, 3, 5000, seeded(5)))[0]
    assert set(torch.linalg.matrix_rank(x, rtol=1e-5).tolist()) == {3}
    torch.testing.assert_close(x.flatten(0, 1).T.cov(), torch.eye(10), atol=0.06, rtol=0)


def test_fewer_shorter_and_single_layer_prompts_are_parts_of_the_same_ones():
    whole, part = prompts()[0], prompts(ReluMlp(d=4, k=6, depth=3, only_layer=2), prompts=70)[0]
    assert all(torch.equal(a[:70], b) for a, b in zip(whole[1:3], part, strict=True))


def test_noise_has_its_size_and_spares_x_y_and_the_query():
    true, shown = prompts(noise=0.5)
    assert all(map(torch.equal, true, prompts()[0]))
    added = [float((a - b).square().sum(-1).mean()) / 4 for a, b in zip(true, shown, strict=True)]
    assert added == pytest.approx([0, 0.25, 0.25, 0], abs=0.01)


def test_a_share_of_one_layers_steps_is_wrong():
    true, shown = prompts(wrong=0.3, at_layer=2)
    changed = [float((a != b).any(-1).float().mean()) for a, b in zip(true, shown, strict=True)]
    assert changed == pytest.approx([0, 0, 0.3, 0], abs=0.02)


def test_a_dropped_step_is_zero_and_a_shuffled_one_is_no_querys_answer():
    true, shown = prompts(DeepLinear(), drop=1, shuffle=6, prompts=20)
    assert not shown[1].any()
    assert torch.equal(true[2], shown[2])
    assert torch.cdist(shown[6], true[6]).min() > 0.01


def test_inputs_are_scaled_and_skewed_before_the_function_sees_them():
    clean, (scaled, _) = prompts()[0], prompts(input_scale=3)
    torch.testing.assert_close(scaled[-1], 3 * clean[-1], atol=1e-3, rtol=1e-3)
    variances = prompts(input_skew=2)[0][0].var((0, 1))
    assert float(variances.sum()) == pytest.approx(4, rel=0.03)
    assert (variances[0] / variances).tolist() == pytest.approx([1, 4, 9, 16], rel=0.06)
