"""Adam for everything, or Muon or SOAP for the blocks' matrices and Adam for the rest.

Matrices of one shape are updated as one batch, in fp32: `torch.optim.Muon` takes them one by one
in bf16, which at these sizes costs more than the step, and torch has no SOAP. In bf16 training,
SOAP's products are in bf16 too where `soap.cpp` can be used, and in TF32 on a GPU.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from cotsweep.config.settings import TrainConfig
from cotsweep.native import soap


@contextlib.contextmanager
def _in_tf32() -> Iterator[None]:
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = before


def orthonormal_columns(matrices: Tensor) -> Tensor:
    """The Q of a QR, up to signs, by Cholesky: a GPU takes those as a batch, and QRs one by one.

    Two passes in fp64 serve condition numbers up to about 1e9 (Fukaya et al., 2020).
    """
    q = matrices.double()
    q = q / torch.linalg.vector_norm(q, dim=1, keepdim=True)
    for _ in range(2):
        gram = q.mT @ q
        gram.diagonal(dim1=1, dim2=2).add_(1e-11)  # so that rounding cannot make it indefinite
        lower = torch.linalg.cholesky_ex(gram)[0]
        q = torch.linalg.solve_triangular(lower.mT, q, upper=True, left=False)
    return q.to(matrices.dtype)


class MatrixOptimizer(torch.optim.Optimizer):
    def __init__(self, matrices: list[nn.Parameter], train: TrainConfig) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        super().__init__([{"params": same} for same in by_shape.values()], {"lr": train.matrix_lr})
        self.beta1, self.beta2 = train.beta1, train.beta2

    def direction(self, gradient: Tensor, state: dict[str, Any]) -> Tensor:
        """What to subtract, for gradients [matrices, inputs, outputs]."""
        raise NotImplementedError

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices = group["params"]
            gradients = [torch.zeros_like(m) if m.grad is None else m.grad for m in matrices]
            self.move(matrices, gradients, group["lr"])

    def move(self, matrices: list[Tensor], gradients: list[Tensor], rate: float) -> None:
        update = self.direction(torch.stack(gradients), self.state[matrices[0]])
        torch._foreach_add_(matrices, update.unbind(), alpha=-rate)


class Muon(MatrixOptimizer):
    """Nesterov momentum, made nearly orthogonal by Newton-Schulz steps (Jordan et al., 2024)."""

    MOMENTUM = 0.95
    QUINTIC = (3.4445, -4.7750, 2.0315)
    outputs_first = False  # whether the matrices are `nn.Linear`'s, and not GPT-2's

    def direction(self, gradient: Tensor, state: dict[str, Any]) -> Tensor:
        if not state:
            state["mean"] = torch.zeros_like(gradient)
        x = gradient.lerp(state["mean"].lerp_(gradient, 1 - self.MOMENTUM), self.MOMENTUM)
        inputs, outputs = x.shape[1:]
        x = x.mT if inputs > outputs else x
        x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-12)
        a, b, c = self.QUINTIC
        for _ in range(5):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        widening = inputs / outputs if self.outputs_first else outputs / inputs
        return (x.mT if inputs > outputs else x) * max(1, widening) ** 0.5


class Soap(MatrixOptimizer):
    """Adam in the eigenbases of the gradient's two covariances (Vyas et al., 2024).

    Both moments are kept in those bases, so that a step rotates once each way.
    """

    REFRESH = 20  # steps between updates of the bases
    SAMPLE = 2  # steps between updates of the covariances
    EARLY = 10  # first steps, at each of which both are updated
    RIDGE = 1e-7  # of a covariance's trace, as in `basis.h`

    def __init__(self, matrices: list[nn.Parameter], train: TrainConfig) -> None:
        super().__init__(matrices, train)
        self.kernels = soap.kernels_for(matrices) if train.precision == "bf16" else None
        self.by_cholesky = matrices[0].is_cuda
        self.in_tf32 = train.precision == "bf16" and matrices[0].is_cuda

    def move(self, matrices: list[Tensor], gradients: list[Tensor], rate: float) -> None:
        if self.kernels is None:
            with _in_tf32() if self.in_tf32 else contextlib.nullcontext():
                return super().move(matrices, gradients, rate)
        state = self.state[matrices[0]]
        step = soap.Step(self.kernels, gradients, state)
        refresh, sample, unbias = self._advance(state)
        if refresh:
            step.refresh_bases()
        if sample:
            step.update_covariances(keep=self.beta2**self.SAMPLE)
        step.move(matrices, self.beta1, self.beta2, rate * unbias)

    def state_dict(self) -> dict[str, Any]:
        """The same with and without the kernels, so that a run can move to any processor."""
        saved = super().state_dict()
        for group, numbered in zip(self.param_groups, saved["param_groups"], strict=True):
            key = numbered["params"][0]
            if self.kernels is not None and saved["state"].get(key):
                saved["state"][key] = soap.untiled(saved["state"][key], *group["params"][0].shape)
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if self.kernels is not None:
            for state in filter(None, self.state.values()):
                state.update(soap.tiled(state))

    def direction(self, gradient: Tensor, state: dict[str, Any]) -> Tensor:
        sides = {"left": gradient, "right": gradient.mT}
        if not state:
            state.update(
                count=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient)
            )
            for side, g in sides.items():
                state[side] = g @ g.mT
                identity = torch.eye(g.shape[1], device=g.device)
                state[f"{side}_basis"] = identity.repeat(len(g), 1, 1)
        refresh, sample, unbias = self._advance(state)
        if refresh:
            mean = state["left_basis"] @ state["mean"] @ state["right_basis"].mT
            self._refresh(state, "left", axis=1)
            self._refresh(state, "right", axis=2)
            state["mean"] = state["left_basis"].mT @ mean @ state["right_basis"]
        if sample:
            keep = self.beta2**self.SAMPLE
            for side, g in sides.items():
                state[side].baddbmm_(g, g.mT, beta=keep, alpha=1 - keep)
        left, right = state["left_basis"], state["right_basis"]
        rotated = left.mT @ gradient @ right
        state["mean"].lerp_(rotated, 1 - self.beta1)
        state["square"].lerp_(rotated.square_(), 1 - self.beta2)
        spread = torch.sqrt(state["square"], out=rotated).add_(1e-8)
        return (left @ torch.div(state["mean"], spread, out=spread) @ right.mT).mul_(unbias)

    def _advance(self, state: dict[str, Any]) -> tuple[bool, bool, float]:
        """Counts a step: whether it updates the bases, and the covariances; Adam's correction."""
        count = state["count"] = state["count"] + 1
        early = count <= self.EARLY
        unbias = (1 - self.beta2**count) ** 0.5 / (1 - self.beta1**count)
        return early or (count - 1) % self.REFRESH == 0, early or count % self.SAMPLE == 0, unbias

    def _refresh(self, state: dict[str, Any], side: str, axis: int) -> None:
        """One power iteration, strongest direction first; second moments follow the new order."""
        basis, covariance = state[f"{side}_basis"], state[side]
        if self.by_cholesky:  # which needs full rank
            basis, covariance = basis.double(), covariance.to(torch.float64, copy=True)
            diagonal = covariance.diagonal(dim1=1, dim2=2)
            diagonal += self.RIDGE * diagonal.sum(1, keepdim=True) + 1e-60
        moved = covariance @ basis
        order = (moved * basis).sum(1).argsort(dim=-1, descending=True, stable=True)
        state["square"] = state["square"].take_along_dim(order.unsqueeze(3 - axis), axis)
        moved = moved.take_along_dim(order[:, None], 2)
        basis = orthonormal_columns(moved) if self.by_cholesky else torch.linalg.qr(moved)[0]
        state[f"{side}_basis"] = basis.to(state[side].dtype).contiguous()
