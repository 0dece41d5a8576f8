"""The curriculum train.grow_matrices, with each layer's matrix recognised from the prompts."""

import dataclasses
import itertools

import pytest
import torch

from cotsweep.config.settings import TrainConfig
from cotsweep.errors import ConfigError
from cotsweep.models.trial import Trial
from cotsweep.tasks.deep_linear import DeepLinear, pool_of
from cotsweep.tasks.relu_mlp import ReluMlp
from cotsweep.training import schedule
from cotsweep.training.batches import training_batch

TASK = DeepLinear()
TRAIN = TrainConfig(steps=100, batch=4000, examples=2, grow_matrices=0.6)


def chain_at(step, train=TRAIN, task=TASK, **trial):
    return training_batch(Trial(task=task, train=train, **trial), step, torch.device("cpu")).targets


def matrices_at(step):
    """[layers, prompts, pool]: whether that matrix gives all of the layer's outputs."""
    pairs = itertools.pairwise(chain_at(step))
    misfits = torch.stack([a[:, None] @ pool_of(TASK).mT - b[:, None] for a, b in pairs])
    return (misfits.abs().amax((3, 4)) < 1e-4).float()


@pytest.mark.parametrize(
    ("step", "odds"),
    [(0, [1, 0, 0, 0]), (10, [2, 1, 0, 0]), (25, [4, 4, 1, 0]), (50, [2, 2, 2, 1]), (60, [1] * 4)],
)
def test_each_matrix_is_eased_in_after_the_last_and_layers_pick_independently(step, odds):
    used, wanted = matrices_at(step), torch.tensor(odds) / sum(odds)
    assert (used.sum(2) == 1).all() and not used[..., wanted == 0].any()
    torch.testing.assert_close(used.mean(1), wanted.expand(6, 4), atol=0.03, rtol=0)
    together = used[0].T @ used[1] / TRAIN.batch
    torch.testing.assert_close(together, wanted.outer(wanted), atol=0.03, rtol=0)


def test_every_mode_gets_the_same_functions_and_in_the_end_the_usual_ones():
    assert torch.equal(chain_at(30, mode="icl")[-1], chain_at(30, mode="cot_2")[-1])
    usual = dataclasses.replace(TRAIN, grow_matrices=0)
    assert not torch.equal(chain_at(59)[-1], chain_at(59, usual)[-1])
    assert torch.equal(chain_at(60)[-1], chain_at(60, usual)[-1])
    single = DeepLinear(pool=1)
    assert torch.equal(chain_at(30, task=single)[-1], chain_at(30, usual, single)[-1])


def test_it_ends_within_the_training_and_decides_what_a_longer_run_shares():
    fixed = dataclasses.replace(TRAIN, curriculum_steps=150)
    assert schedule.live_matrices(fixed, 4, 30) == 2
    assert schedule.same_until(fixed, schedule.stretched(fixed, 2), 50)
    assert not schedule.same_until(TRAIN, schedule.stretched(TRAIN, 2), 50)
    assert schedule.live_matrices(schedule.stretched(fixed, 0.5), 4, 49) == 4


def test_it_is_refused_where_it_could_not_act():
    class OwnDraw(DeepLinear):
        def draw_chain(self, *arguments):
            return [2 * step for step in super().draw_chain(*arguments)]

    for task in (ReluMlp(), OwnDraw()):
        with pytest.raises(ConfigError, match="grow_matrices needs a task"):
            Trial(task=task, train=TRAIN)
    with pytest.raises(ConfigError, match="so it cannot go with"):
        dataclasses.replace(TRAIN, pool=4)
