"""A finite pool of any task's functions.

A task draws its function, its x and any noise from one generator. Function m of a pool is what it
draws from the m-th of some fixed generators. Draws that grow with the prompt's length belong to
the examples and not to the function, so those are made afresh for every prompt.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cotsweep.errors import ConfigError
from cotsweep.system.lazy import torch
from cotsweep.tasks.base import Task, draw
from cotsweep.tasks.sampling import Chain, seeded

Call = Callable[..., Any]
OnDraw = Callable[[Call, Any, dict[str, Any]], Any]  # makes a call that has a `generator`


@dataclass(frozen=True)
class Pool:
    """A smaller pool of the same seed is the beginning of a larger one."""

    size: int
    seed: int

    def generator(self, function: int) -> torch.Generator:
        """On the CPU, since a GPU would draw another function from the same seed."""
        return seeded("function", self.seed, function)

    def generators(self) -> list[torch.Generator]:
        return [self.generator(function) for function in range(self.size)]


@functools.cache
def _interceptor() -> Callable[[OnDraw], Any]:
    class Interceptor(torch.overrides.TorchFunctionMode):
        def __init__(self, on_draw: OnDraw) -> None:
            super().__init__()
            self.on_draw = on_draw

        def __torch_function__(
            self, func: Call, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if kwargs and kwargs.get("generator") is not None:
                return self.on_draw(func, args, kwargs)
            return func(*args, **(kwargs or {}))

    return Interceptor


@functools.cache
def example_draws(task: Task) -> tuple[bool, ...]:
    """For each random draw of one prompt, whether it belongs to the examples."""

    def draws(examples: int) -> list[tuple[int, int]]:
        found = []

        def record(func: Call, args: Any, kwargs: dict[str, Any]) -> Any:
            drawn = func(*args, **kwargs)
            found.append((drawn.numel(), kwargs["generator"].initial_seed()))
            return drawn

        generator = seeded("check", examples)
        with _interceptor()(record):
            draw(task, 1, examples, generator)
        return found

    short, long = draws(5), draws(11)
    if len(short) != len(long):
        raise _uneven(task)
    # A draw from a seed of the task's own is a constant, whatever its size.
    return tuple(a[0] != b[0] and a[1] != b[1] for a, b in zip(short, long, strict=True))


def _uneven(task: Task) -> ConfigError:
    return ConfigError(
        f"train.pool cannot tell the function of the task '{task.kind}' from its examples, since "
        "its number of random draws varies; draw for all examples in one call",
        "train.pool",
        "task.kind",
    )


def draw_from(
    pool: Pool | None,
    task: Task,
    prompts: int,
    examples: int,
    generator: torch.Generator,
    scales: torch.Tensor,
) -> Chain:
    """As `draw`, with each prompt's function picked uniformly from the pool, if there is one."""
    if pool is None:
        return draw(task, prompts, examples, generator, scales)
    fresh = seeded("pooled", generator.initial_seed())
    is_fresh, calls, on_cpu = example_draws(task), 0, scales.cpu()

    def redirect(func: Call, args: Any, kwargs: dict[str, Any]) -> Any:
        nonlocal calls
        calls += 1
        own = calls <= len(is_fresh) and is_fresh[calls - 1]
        return func(*args, **(kwargs | {"generator": fresh} if own else kwargs))

    chains, interceptor = [], _interceptor()(redirect)
    for prompt, function in enumerate(
        torch.randint(pool.size, [prompts], generator=fresh).tolist()
    ):
        own_scales = on_cpu if on_cpu.ndim == 1 else on_cpu[prompt : prompt + 1]
        calls, fixed = 0, pool.generator(function)
        with interceptor:
            chains.append(draw(task, 1, examples, fixed, own_scales))
        if calls != len(is_fresh):
            raise _uneven(task)
    return [torch.cat(step).to(generator.device) for step in zip(*chains, strict=True)]
