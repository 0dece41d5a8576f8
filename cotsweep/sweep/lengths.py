"""`--set train.steps*=2` and `--set train.steps/=2`: each trial for longer or for shorter."""

import dataclasses
import re
from collections.abc import Sequence

from cotsweep.config.section import read_value
from cotsweep.errors import ConfigError
from cotsweep.sweep.document import Place
from cotsweep.sweep.jobs import Job
from cotsweep.sweep.resolve import merge
from cotsweep.training.schedule import stretched

OPTION = re.compile(r"\s*train\.steps\s*([*/])=(.*)", re.DOTALL)
MAX_FACTOR = 1e6


def shortens(options: Sequence[str]) -> bool:
    return any(match and match[1] == "/" for match in map(OPTION.fullmatch, options))


def halving(options: Sequence[str]) -> str:
    """The option that, after these, halves the training. It replaces an earlier divisor."""
    given = [match[2] for match in map(OPTION.fullmatch, options) if match and match[1] == "/"]
    return f"train.steps/={2 * read_value(float, given[-1]) if given else 2:.15g}"


def with_lengths(jobs: list[Job], options: Sequence[str]) -> list[Job]:
    """Multiplies, and then divides. Of two options with one sign, the later wins, as with any."""
    latest = {match[1]: match for match in map(OPTION.fullmatch, options) if match}
    for sign, match in sorted(latest.items()):
        place = Place(f"--set {match[0]}")
        try:
            number = read_value(float, match[2])
        except ValueError as error:
            place.refuse(f"the factor {error}")
        if not 1 / MAX_FACTOR <= number <= MAX_FACTOR:
            place.refuse(f"the factor must lie between {1 / MAX_FACTOR:g} and {MAX_FACTOR:g}")
        try:
            jobs = merge(_stretched(job, number if sign == "*" else 1 / number) for job in jobs)
        except ConfigError as error:
            place.refuse(str(error))
    return jobs


def _stretched(job: Job, factor: float) -> Job:
    trial = dataclasses.replace(job.trial, train=stretched(job.trial.train, factor))
    return dataclasses.replace(job, trial=trial)
