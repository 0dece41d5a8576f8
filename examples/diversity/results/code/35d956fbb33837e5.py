"""Linear regression with noisy labels."""

import torch

import cotsweep


class NoisyLinear(cotsweep.Task):
    kind = "noisy_linear"

    variance: float = cotsweep.setting(0.25, low=1e-4)  # of the noise

    def weights(self, prompts, generator):
        return torch.randn(prompts, self.d, 1, generator=generator)

    def chain(self, x, generator):
        y = x @ self.weights(len(x), generator)
        return [x, y + self.variance**0.5 * torch.randn(y.shape, generator=generator)]
