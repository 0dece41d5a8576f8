"""The Bayes estimators for the pool of functions, and for all functions."""

import torch

import cotsweep


class PoolBayes(cotsweep.Baseline):
    kind = "pool_bayes"

    def estimate(self, chunk):
        x, y = chunk.true
        pool = torch.cat([chunk.task.weights(1, generator)[0] for generator in chunk.pool()], dim=1)
        guesses = x @ pool.double()  # [prompts, examples, functions]
        misfit = (guesses - y).square() / (2 * chunk.task.variance)
        posterior = (misfit - misfit.cumsum(1)).softmax(-1)  # from the earlier examples alone
        yield chunk.score("composed", 1, (posterior * guesses).sum(-1, keepdim=True))


class RidgeBayes(cotsweep.Baseline):
    kind = "ridge_bayes"

    def estimate(self, chunk):
        x, y = chunk.true
        gram, moment = x[..., None] * x[..., None, :], x * y
        prior = chunk.task.variance * torch.eye(chunk.task.d)
        weights = torch.linalg.solve(gram.cumsum(1) - gram + prior, moment.cumsum(1) - moment)
        yield chunk.score("composed", 1, (weights * x).sum(-1, keepdim=True))
