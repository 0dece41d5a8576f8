"""The curriculum `train.grow_spread`: MLPs whose hidden layers lie near one fixed MLP's.

With the loss on y alone, the steps help only a model that both predicts the query's step and
regresses y on steps, and neither half pays without the other. Near a fixed MLP the query's step is
known from x, so the regression is learned first. The prediction then pays as the layers spread.
"""

from __future__ import annotations

import math

from cotsweep.system.lazy import torch
from cotsweep.tasks.base import Task
from cotsweep.tasks.relu_mlp import ReluMlp
from cotsweep.tasks.sampling import Chain, draw_inputs, seeded


def can_spread(task: Task) -> bool:
    """Whether the task's chains come from its weights as `draw_near` computes them."""
    return isinstance(task, ReluMlp) and type(task).draw_chain is ReluMlp.draw_chain


def draw_near(
    task: Task,
    prompts: int,
    examples: int,
    generator: torch.Generator,
    scales: torch.Tensor,
    spread: float,
    seed: int,
) -> Chain:
    """As `draw`, with only the share `spread` of each hidden weight's variance drawn afresh.

    The rest is the MLP of `seed`. The last layer is always new, so there is still a task to learn.
    """
    assert isinstance(task, ReluMlp)
    *fresh, last = task.draw_weights(prompts, generator)
    # On the CPU, since a GPU would draw another MLP from the same seed.
    fixed = task.draw_weights(1, seeded("centre", seed))[:-1]
    hidden = [
        math.sqrt(spread) * own + math.sqrt(1 - spread) * centre.to(own.device)
        for own, centre in zip(fresh, fixed, strict=True)
    ]
    return task._chain_through([*hidden, last], draw_inputs(prompts, examples, generator, scales))
