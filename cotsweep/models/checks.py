"""Tries a user's code on a tiny input, so that its faults are named before anything trains."""

import torch

from cotsweep.errors import ConfigError
from cotsweep.models.bases import Backbone, Task
from cotsweep.models.chain_model import ChainModel
from cotsweep.models.trial import Trial
from cotsweep.tasks.sampling import draw, normal, seeded

PROMPTS, EXAMPLES = 3, 7  # unlike each other, so that swapped axes show


def chain_widths(task: Task) -> tuple[int, ...]:
    def fault(problem: str) -> ConfigError:
        return ConfigError(f"the task '{task.kind}' {problem}", "task.kind")

    try:
        chain, again = (draw(task, PROMPTS, EXAMPLES, seeded("check")) for _ in range(2))
    except Exception as error:
        raise fault(f"cannot draw a chain: {task.source.explain(error)}") from None
    if not isinstance(chain, list | tuple) or len(chain) < 2:
        raise fault("must return a list [x, s1, ..., y] of at least x and y")
    for index, (step, repeated) in enumerate(zip(chain, again, strict=True)):
        if not isinstance(step, torch.Tensor):
            raise fault(f"returns a {type(step).__name__} as step {index}, not a tensor")
        if step.ndim != 3 or step.shape[:2] != (PROMPTS, EXAMPLES) or not step.shape[2]:
            raise fault(
                f"returns step {index} with shape {list(step.shape)} for {PROMPTS} prompts of "
                f"{EXAMPLES} examples; it must be [prompts, examples, width], even for a scalar"
            )
        if step.dtype != torch.float32 or not step.isfinite().all():
            raise fault(f"returns step {index} as {step.dtype}; it must be finite and float32")
        if not torch.equal(step, repeated):
            raise fault(f"draws step {index} from another source of randomness than `generator`")
    return tuple(step.shape[2] for step in chain)


@torch.no_grad()
def check_backbone(trial: Trial) -> None:
    backbone = trial.backbone
    assert isinstance(backbone, Backbone)

    def fault(problem: str) -> ConfigError:
        return ConfigError(f"the backbone '{backbone.kind}' {problem}", "backbone.kind")

    tokens = normal(seeded("check"), PROMPTS, 4, trial.model.width)
    altered = torch.cat([tokens[:, :2], -tokens[:, 2:]], dim=1)
    try:
        net = ChainModel(trial).eval().net
        out, other = net.outputs(tokens), net.outputs(altered)
    except Exception as error:
        raise fault(f"cannot run: {backbone.source.explain(error)}") from None
    if not isinstance(out, torch.Tensor) or out.shape != tokens.shape:
        found = list(out.shape) if isinstance(out, torch.Tensor) else f"a {type(out).__name__}"
        raise fault(f"returns {found} for tokens {list(tokens.shape)}; the shapes must be equal")
    if not torch.allclose(out[:, :2], other[:, :2], atol=1e-5):
        raise fault("is not causal: its outputs change with later tokens, which hold the answers")
    if net.takes_mask:  # fed-back steps stand out of order, and only the mask and positions say so
        order = torch.tensor([2, 0, 3, 1])
        moved = net.module(tokens[:, order], order, (order <= order[:, None])[None, None])
        if not torch.allclose(out[:, order], moved, atol=1e-4):
            raise fault(
                "does not go by `positions` and `mask` alone; use them, or take only tokens"
            )
