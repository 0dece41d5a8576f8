"""What the first release (9a815ae) computes, through the names that it had.

`release/pins.npz` was written by running this file with that commit on the path. It never changes.
"""

import functools
from pathlib import Path

import numpy as np
import pytest
import torch
from cotsweep.core.baselines import evaluate_baselines
from cotsweep.core.evaluate import evaluate
from cotsweep.core.perturb import evaluation_chunks
from cotsweep.core.train import Trainer
from cotsweep.curves import Curves
from cotsweep.spec import Eval

from cotsweep.sweep import load_sweeps

RELEASE = Path(__file__).parent / "release"
JOBS = load_sweeps([RELEASE / "pinned.yaml"])[0].jobs
PERTURBED = Eval(prompts=20, examples=3, noise=0.2, wrong=0.3, input_skew=1)


def joined(tensors):
    return np.concatenate([np.asarray(tensor, np.float32).ravel() for tensor in tensors])


def risks(evaluator, subject, settings, prefix):
    curves = Curves()
    list(evaluator(subject, settings, curves))
    return {f"{prefix} {' '.join(map(str, key))}": curve.risk for key, curve in curves.items()}


def observe(job):
    trial, trainer, found = job.trial, Trainer(job.trial, torch.device("cpu")), {}

    def weights():
        return joined(tensor for _, tensor in sorted(trainer.model.state_dict().items()))

    found["keys"] = np.array(sorted(trainer.model.state_dict()))
    found["start"] = weights()
    found["losses"] = joined(trainer.advance() for _ in range(trial.train.steps))
    found["moved"] = weights() - found["start"]
    questions = {"plain": job.evals[0]}
    if trial.task.layers.start == 1:
        questions["perturbed"] = PERTURBED
    for name, settings in questions.items():
        ((true, shown),) = evaluation_chunks(trial.task, settings)
        found[f"{name} prompts"] = joined(step[:3] for step in [*true, *shown])
        found |= risks(evaluate, trainer.model, settings, name)
        found |= risks(evaluate_baselines, trial.task.whole, settings, name)
    return found


@functools.cache
def pins():
    with np.load(RELEASE / "pins.npz") as file:
        return dict(file)


def test_the_ids_are_the_releases():
    assert [f"{job.id}-{job.evals[0].id}" for job in JOBS] == list(pins()["ids"])


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.id)
def test_prompts_weights_and_risks_are_the_releases(job):
    pinned = {k[17:]: value for k, value in pins().items() if k.startswith(job.id)}
    found, train = observe(job), job.trial.train
    assert list(found["keys"]) == list(pinned.pop("keys"))
    # SOAP's first covariances lack rank, so a processor's rounding picks some of its directions.
    slack = 0.5 if train.optimizer == "soap" else 0.2 if train.precision == "bf16" else 0.005
    moved = pinned.pop("moved")
    assert np.linalg.norm(found["moved"] - moved) < slack * np.linalg.norm(moved)
    for name, value in pinned.items():
        trained = name == "losses" or " model " in name
        close = slack / 50 if trained else 3e-5 if name.endswith(("start", "prompts")) else 2e-3
        if "relu_descent" in name:  # rounding can flip a ReLU's gate, and with it one fit
            assert np.median(np.abs(found[name] - value)) < close, name
        else:
            np.testing.assert_allclose(found[name], value, rtol=close, atol=close, err_msg=name)


if __name__ == "__main__":
    arrays = {f"{job.id} {name}": value for job in JOBS for name, value in observe(job).items()}
    ids = np.array([f"{job.id}-{job.evals[0].id}" for job in JOBS])
    np.savez_compressed(RELEASE / "pins.npz", ids=ids, **arrays)
