"""The curriculum train.grow_spread, with weights recovered from the prompts alone."""

import dataclasses
import itertools

import pytest
import torch

from cotsweep.config.settings import TrainConfig
from cotsweep.errors import ConfigError
from cotsweep.models.trial import Trial
from cotsweep.tasks.deep_linear import DeepLinear
from cotsweep.tasks.relu_mlp import ReluMlp
from cotsweep.training import schedule
from cotsweep.training.batches import training_batch

CPU = torch.device("cpu")
LINEAR = ReluMlp(d=3, k=2, depth=3, activation="leaky_relu", slope=1)  # so least squares is exact
TRAIN = TrainConfig(steps=100, batch=4000, examples=7, grow_spread=0.4)


def chain_at(step, train=TRAIN, **trial):
    return training_batch(Trial(task=LINEAR, train=train, **trial), step, CPU).targets


def weights_at(step, **trial):
    chain = [part.double() for part in chain_at(step, **trial)]
    return [torch.linalg.lstsq(a, b).solution for a, b in itertools.pairwise(chain)]


@pytest.mark.parametrize(
    ("step", "power", "share"),
    [(0, 1, 0), (10, 1, 0.25), (30, 1, 0.75), (40, 1, 1), (10, 1.5, 0.125), (40, 1.5, 1)],
)
def test_hidden_weights_spread_around_one_mlp_and_the_last_are_always_new(step, power, share):
    *hidden, last = weights_at(step, train=dataclasses.replace(TRAIN, spread_power=power))
    for weights, centre in zip(hidden, weights_at(0), strict=False):
        torch.testing.assert_close(
            weights.mean(0), (1 - share) ** 0.5 * centre[0], atol=0.04, rtol=0
        )
        assert float(weights.var(0).mean()) == pytest.approx(share / LINEAR.k, rel=0.05, abs=1e-6)
    assert float(last.var(0).mean()) == pytest.approx(1, rel=0.05)


def test_each_seed_has_its_own_centre():
    assert (weights_at(0)[0][0] - weights_at(0, seed=1)[0][0]).abs().mean() > 0.2


def test_every_mode_gets_the_same_functions_and_in_the_end_the_usual_ones():
    assert torch.equal(chain_at(10, mode="icl")[-1], chain_at(10, mode="cot_i")[-1])
    usual = dataclasses.replace(TRAIN, grow_spread=0)
    assert not torch.equal(chain_at(39)[-1], chain_at(39, usual)[-1])
    assert torch.equal(chain_at(40)[-1], chain_at(40, usual)[-1])


def test_it_ends_within_the_training_and_decides_what_a_longer_run_shares():
    fixed = dataclasses.replace(TRAIN, curriculum_steps=200)
    assert schedule.spread(fixed, 20) == 0.25
    assert schedule.same_until(fixed, schedule.stretched(fixed, 2), 50)
    assert not schedule.same_until(TRAIN, schedule.stretched(TRAIN, 2), 50)
    assert schedule.spread(schedule.stretched(fixed, 0.5), 49) == 1


def test_its_power_makes_another_trial_only_where_it_acts():
    def trial(**train):
        return Trial(task=LINEAR, train=dataclasses.replace(TRAIN, **train))

    assert trial(grow_spread=0, spread_power=2).id == trial(grow_spread=0).id
    assert schedule.lineage(trial(spread_power=2)) != schedule.lineage(trial())


def test_it_is_refused_where_it_could_not_act():
    class OwnDraw(ReluMlp):
        def draw_chain(self, *arguments):
            return [2 * step for step in super().draw_chain(*arguments)]

    for task in (DeepLinear(), OwnDraw()):
        with pytest.raises(ConfigError, match="grow_spread needs a task"):
            Trial(task=task, train=TRAIN)
    with pytest.raises(ConfigError, match="so it cannot go with"):
        dataclasses.replace(TRAIN, pool=4)
