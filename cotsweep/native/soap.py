"""`soap.cpp`, and the state that it keeps: `Soap`'s, in tiles."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cotsweep.native import tiles
from cotsweep.native.build import call

State = dict[str, Any]


def kernels_for(matrices: Sequence[Tensor]) -> ctypes.CDLL | None:
    fits = all(m.is_cpu and m.dtype == torch.float32 and m.is_contiguous() for m in matrices)
    return tiles.tile_library("soap") if fits else None


class Step:
    """The parts of one step, for matrices of one shape. It fills `state` if that is empty."""

    def __init__(self, kernels: ctypes.CDLL, gradients: list[Tensor], state: State) -> None:
        self.kernels, self.gradients = kernels, [gradient.contiguous() for gradient in gradients]
        self.sizes = (len(gradients), *gradients[0].shape)
        if is_first := not state:
            state.update(tiled(_blank(*self.sizes)))
        self.rotated = [state[name] for name in ("mean", "square", "left_basis", "right_basis")]
        self.covariances = state["left"], state["right"]
        if is_first:
            self.update_covariances(keep=0)

    def refresh_bases(self) -> None:
        call(self.kernels.soap_refresh, *self.rotated, *self.covariances, *self.sizes)

    def update_covariances(self, keep: float) -> None:
        call(self.kernels.soap_covariances, self.gradients, *self.covariances, keep, *self.sizes)

    def move(self, matrices: list[Tensor], beta1: float, beta2: float, rate: float) -> None:
        rates = beta1, beta2, rate
        call(self.kernels.soap_step, matrices, self.gradients, *self.rotated, *rates, *self.sizes)


def _blank(count: int, inputs: int, outputs: int) -> State:
    state: State = {"count": 0}
    for moment in ("mean", "square"):
        state[moment] = torch.zeros(count, inputs, outputs)
    for side, size in (("left", inputs), ("right", outputs)):
        state[side] = torch.zeros(count, size, size)
        state[f"{side}_basis"] = torch.eye(size).repeat(count, 1, 1)
    return state


def tiled(state: State) -> State:
    found = {name: tiles.to_tiles(state[name]) for name in ("mean", "square", "left", "right")}
    for name in ("left_basis", "right_basis"):
        found[name] = tiles.to_tiles(state[name].mT.bfloat16())  # one vector to a row
    return state | found


def untiled(state: State, inputs: int, outputs: int) -> State:
    """`tiled` undoes it exactly."""
    found = {name: tiles.from_tiles(state[name], inputs, outputs) for name in ("mean", "square")}
    for side, size in (("left", inputs), ("right", outputs)):
        lower, tile = tiles.from_tiles(state[side], size, size), torch.arange(size) // tiles.SIDE
        found[side] = torch.where(tile <= tile[:, None], lower, lower.mT)  # the rest is stale
        vectors = tiles.from_tiles(state[f"{side}_basis"], size, size)
        found[f"{side}_basis"] = vectors.mT.float().contiguous()
    return state | found
