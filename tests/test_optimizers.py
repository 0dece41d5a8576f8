"""Muon and SOAP against slow versions: one matrix at a time, in numpy's float64.

Muon follows Jordan et al. (2024), and SOAP Algorithm 3 of Vyas et al. (arXiv 2409.11321).
Neither has weight decay here. Every other departure is marked where it is made.
"""

import numpy as np
import pytest
import torch

from cotsweep.config.settings import TrainConfig
from cotsweep.training.optimizers import Muon, Soap

RATE, BETA1, BETA2 = 0.01, 0.85, 0.95
STEPS = 65  # past three of SOAP's regular changes of basis


def slow_muon(gradients):
    """Yields each step's update, for gradients [inputs, outputs]."""
    momentum = 0
    for gradient in gradients:
        momentum = 0.95 * momentum + gradient
        nesterov = gradient + 0.95 * momentum
        # A Newton-Schulz step applies its polynomial to each singular value.
        # Departure: the authors take these steps in bf16, and ours keep the weights' precision.
        u, values, v = np.linalg.svd(nesterov / np.linalg.norm(nesterov), full_matrices=False)
        for _ in range(5):
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        inputs, outputs = gradient.shape
        yield u @ np.diag(values) @ v * max(1, outputs / inputs) ** 0.5


def eigenvectors(covariance, basis):
    """One power iteration. Departure: columns are first sorted by their estimated eigenvalue."""
    order = np.argsort(-np.diag(basis.T @ covariance @ basis), kind="stable")
    return np.linalg.qr(covariance @ basis[:, order])[0], order


def slow_soap(gradients, early, sample, frequency=20):
    # Departure: the covariances start at the first gradient's. The bases start from the identity
    # and get there by power iterations, where the paper starts with a full eigendecomposition.
    first = gradients[0]
    left, right = first @ first.T, first.T @ first
    q_left, q_right = np.eye(len(left)), np.eye(len(right))
    mean, square = np.zeros_like(first), np.zeros_like(first)
    for t, gradient in enumerate(gradients, start=1):
        # The paper does this after every `frequency` steps. Departure: also before the first few.
        if t <= early or (t - 1) % frequency == 0:
            q_left, rows = eigenvectors(left, q_left)
            q_right, columns = eigenvectors(right, q_right)
            square = square[rows][:, columns]
        mean = BETA1 * mean + (1 - BETA1) * gradient
        square = BETA2 * square + (1 - BETA2) * (q_left.T @ gradient @ q_right) ** 2
        # Departure: epsilon is added to the root, before the correction for bias.
        spread = (np.sqrt(square) + 1e-8) / np.sqrt(1 - BETA2**t)
        yield q_left @ (q_left.T @ mean @ q_right / (1 - BETA1**t) / spread) @ q_right.T
        # Departure: the covariances take every `sample`-th gradient, and forget to match.
        # The early steps take every gradient, and forget at that faster rate too.
        if t <= early or t % sample == 0:
            keep = BETA2**sample
            left = keep * left + (1 - keep) * gradient @ gradient.T
            right = keep * right + (1 - keep) * gradient.T @ gradient


@pytest.fixture(params=[torch.float64, torch.float32], ids=str)
def precision(request):
    torch.set_default_dtype(request.param)
    yield request.param
    torch.set_default_dtype(torch.float32)


def assert_same_steps(optimizer, slow, shapes, tolerance):
    random = np.random.default_rng(0)
    gradients = [random.normal(size=(STEPS, *s)) + random.normal(size=s) for s in shapes]
    matrices = [torch.nn.Parameter(torch.zeros(shape)) for shape in shapes]
    train = TrainConfig(optimizer="soap", matrix_lr=RATE, beta1=BETA1, beta2=BETA2)
    ours = optimizer(matrices, train)
    for step, updates in enumerate(zip(*map(slow, gradients), strict=True)):
        for matrix, gradient in zip(matrices, gradients, strict=True):
            matrix.data.zero_()
            matrix.grad = torch.tensor(gradient[step], dtype=matrix.dtype)
        ours.step()
        for matrix, update in zip(matrices, updates, strict=True):
            moved = matrix.detach().numpy() / -RATE
            np.testing.assert_allclose(moved, update, atol=tolerance, err_msg=f"step {step}")


def test_muon_takes_the_slow_versions_steps(precision):
    shapes = [(6, 6), (4, 12), (12, 4), (4, 12)]
    assert_same_steps(Muon, slow_muon, shapes, 1e-9 if precision == torch.float64 else 1e-4)


@pytest.mark.parametrize(("early", "sample"), [(10, 2), (0, 1)], ids=["ours", "the paper's"])
def test_soap_takes_the_slow_versions_steps(precision, monkeypatch, early, sample):
    if not early:
        monkeypatch.setattr(Soap, "EARLY", early)
        monkeypatch.setattr(Soap, "SAMPLE", sample)
    # An oblong gradient leaves directions of one covariance empty, and rounding then picks the
    # basis there. One such direction is still unique, and float64's rounding is below epsilon.
    exact = precision == torch.float64
    shapes = [(5, 5), (5, 5), *([(4, 5), (5, 4)] if exact else [])]
    assert_same_steps(Soap, lambda g: slow_soap(g, early, sample), shapes, 1e-5 if exact else 5e-3)


def soap_as_on_a_gpu(matrices, train):
    soap = Soap(matrices, train)
    soap.by_cholesky = True
    return soap


def test_soap_by_cholesky_takes_the_slow_versions_steps():
    assert_same_steps(soap_as_on_a_gpu, lambda g: slow_soap(g, 10, 2), [(5, 5), (5, 5)], 5e-3)


@pytest.mark.parametrize("rank", [0, 1, 5])
def test_bases_by_cholesky_stay_orthonormal_for_gradients_of_low_rank(rank):
    generator = torch.Generator().manual_seed(0)
    tall, wide = (torch.randn(size, rank, generator=generator) for size in (32, 96))
    matrix = torch.nn.Parameter(torch.zeros(32, 96))
    soap = soap_as_on_a_gpu([matrix], TrainConfig(optimizer="soap"))
    for _ in range(Soap.EARLY):
        matrix.grad = tall * torch.logspace(-3, -8, rank) @ wide.T
        soap.step()
        for side in ("left", "right"):
            (basis,) = soap.state[matrix][f"{side}_basis"]
            torch.testing.assert_close(basis.T @ basis, torch.eye(len(basis)), atol=1e-5, rtol=0)
