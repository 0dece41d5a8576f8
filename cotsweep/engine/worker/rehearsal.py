"""Tries a job on a tiny input, so that faults in a user's code are named before it trains."""

import dataclasses
import re

import torch

from cotsweep.config.settings import BLOCKS
from cotsweep.errors import ConfigError
from cotsweep.evaluation.curves import Curves
from cotsweep.evaluation.evaluate import evaluate, evaluate_baselines
from cotsweep.models.chain_model import ChainModel
from cotsweep.models.trial import Trial
from cotsweep.sweep.jobs import Job, registry_for
from cotsweep.tasks.sampling import normal, seeded
from cotsweep.training.batches import training_batch

PROMPTS, EXAMPLES = 3, 4


@torch.no_grad()
def check_backbone(trial: Trial) -> None:
    backbone = trial.backbone

    def fault(problem: str) -> ConfigError:
        return ConfigError(f"the backbone '{backbone.kind}' {problem}", "backbone.kind")

    tokens = normal(seeded("check"), PROMPTS, 4, trial.model.width)
    altered = torch.cat([tokens[:, :2], -tokens[:, 2:]], dim=1)
    try:
        net = ChainModel(trial).eval().net
        out, other = net.outputs(tokens), net.outputs(altered)
    except Exception as error:
        raise fault(f"cannot run: {backbone.explain(error)}") from None
    if not isinstance(out, torch.Tensor) or out.shape != tokens.shape:
        found = list(out.shape) if isinstance(out, torch.Tensor) else f"a {type(out).__name__}"
        raise fault(f"returns {found} for tokens {list(tokens.shape)}; the shapes must be equal")
    if not torch.allclose(out[:, :2], other[:, :2], atol=1e-5):
        raise fault("is not causal: its outputs change with later tokens, which hold the answers")
    if backbone.any_length:
        longer = 2 * len(trial.shown_steps) * (trial.train.examples + 1)
        try:
            net.outputs(normal(seeded("check"), 1, longer, trial.model.width))
        except Exception as error:
            problem = f"has any_length = True, but fails on {longer} tokens"
            raise fault(f"{problem}: {backbone.explain(error)}") from None
    if net.takes_mask:  # fed-back steps stand out of order, and only the mask and positions say so
        order = torch.tensor([2, 0, 3, 1])
        moved = net.module(tokens[:, order], order, (order <= order[:, None])[None, None])
        if not torch.allclose(out[:, order], moved, atol=1e-4):
            raise fault(
                "does not go by `positions` and `mask` alone; use them, or take only tokens"
            )


def rehearse(job: Job) -> None:
    """Takes a short prompt through the backbone, the loss, the probes and the baselines."""
    small = {"batch": PROMPTS, "examples": EXAMPLES, "curriculum": "none"}
    trial = dataclasses.replace(job.trial, train=dataclasses.replace(job.trial.train, **small))  # type: ignore[arg-type]
    if trial.backbone.source:
        check_backbone(job.trial)
    try:
        model, batch = ChainModel(trial), training_batch(trial, 0, torch.device("cpu"))
        for prediction, role in zip(model(batch.inputs), model.targets, strict=True):
            loss = model.loss(prediction, batch.targets[role], trial.shown_steps[role])
            if loss.shape != prediction.shape[:2]:
                raise ValueError(f"loss must give [prompts, examples], not {list(loss.shape)}")
        for settings in job.evals[:1]:
            short = dataclasses.replace(settings, prompts=BLOCKS, examples=EXAMPLES)
            registry = registry_for(job, settings)
            list(evaluate(model, short, Curves(), registry=registry))
            list(evaluate_baselines(trial.task.whole, short, Curves(), registry=registry))
    except Exception as error:
        sources = filter(None, (*job.code, trial.task.source, trial.backbone.source))
        told = [source.explain(error) for source in sources]
        cause = next((text for text in told if re.match(r"[^:]+:\d", text)), told[0])
        raise ConfigError(f"your code fails on a tiny input: {cause}") from None
