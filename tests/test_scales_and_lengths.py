"""`at_scale`, and `--set train.steps*=2`."""

import pytest

from cotsweep.config.section import digest
from cotsweep.errors import InputError
from cotsweep.sweep import load_sweeps
from cotsweep.sweep.lengths import halving
from cotsweep.training import schedule


def jobs(sweep, *overrides, scale=None):
    return load_sweeps([sweep], scale, overrides)[0].jobs


def test_at_scale_means_the_same_on_any_machine_and_later_values_win(write):
    fixed = write("include: fig3\nat_scale: laptop\n")
    assert jobs(fixed) == jobs(fixed, scale="smoke") == jobs("fig3", scale="laptop")
    own = write("include: fig3\nat_scale: laptop\nset: {train.steps: 7}\n")
    assert jobs(own) == jobs("fig3", "train.steps=7", scale="laptop")


@pytest.mark.parametrize(
    ("text", "cause"), [("include: base\nat_scale: labtop", "laptop"), ("at_scale: a", "no scales")]
)
def test_an_unknown_scale_is_named_with_its_line(write, text, cause):
    with pytest.raises(InputError, match=rf"sweep.yaml:\d.*{cause}"):
        jobs(write(text))


def test_a_factor_changes_each_trials_own_length_and_a_curriculum_only_if_it_must(write):
    sweep = write(
        "set: {train: {grow_dims: 1, curriculum_steps: 80}}\ngrid: {train.steps: [100, 400]}"
    )

    def lengths(*options):
        trains = (job.trial.train for job in jobs(sweep, *options))
        return [(train.steps, train.curriculum_steps) for train in trains]

    assert lengths("train.steps*=2") == [(200, 80), (800, 80)]
    assert lengths("train.steps /= 2") == [(50, 45), (200, 80)]
    assert lengths("train.steps/=2", "train.steps*=2") == lengths()


@pytest.mark.parametrize(
    "given", [[], ["train.steps/=2"], ["train.steps /= 5", "train.steps/=2.5", "train.steps*=3"]]
)
def test_the_option_that_the_report_asks_for_halves_any_run(tiny, given):
    sweep = tiny("set: {train.steps: 200}")
    (whole,), (half,) = jobs(sweep, *given), jobs(sweep, *given, halving(given))
    assert half.trial.train.steps * 2 == whole.trial.train.steps


@pytest.mark.parametrize("factor", ["0", "-1", "two", "", "nan", "1e99", "1,5"])
def test_a_bad_factor_is_refused(factor):
    with pytest.raises(InputError, match=r"train\.steps/=.*the factor must"):
        jobs("fig3", f"train.steps/={factor}")


def test_the_full_length_goes_on_from_the_half_and_each_keeps_its_record(cli, tiny, steps):
    sweep = tiny("set: {train: {steps: 20, decay: 0.5}}")
    assert cli("run", sweep, "--set=train.steps/=2").status == cli("run", sweep).status == 0
    assert len(steps) == 10 + 14
    assert cli("figures").out.count("Figure:") == 2


@pytest.mark.parametrize("steps", [2, 50, 900, 1800, 1801])
def test_a_shortened_figure_still_ends_on_whole_prompts(steps):
    trial = jobs("fig4", f"train.steps={steps}", scale="laptop")[0].trial
    assert schedule.prompt_examples(trial.train, steps - 1) == 51
    assert schedule.live_dims(trial, steps - 1) == 5


def test_base_and_the_recipe_sweep_resolve_to_the_trials_of_the_first_release(write):
    def ids(sweep, scale):
        return sorted(job.id + job.evals[0].id for job in jobs(sweep, scale=scale))

    assert ids(write("include: base"), "laptop") == ["c0eccda49d7b496d8892a36a76a6c991"]
    assert ids(write("include: base"), "fast") == ["25c5c7d37b4e7024c81e131dc21ec6ac"]
    assert digest(ids("recipe", "laptop")) == "9c89937f875eb163"
