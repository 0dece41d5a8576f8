"""GPT-2 between linear read-ins and read-outs, prompted with chains in one of the modes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GPT2Config, GPT2Model

from cotsweep.models.backbone import Gpt2
from cotsweep.models.nets import Gpt2Net, UserNet
from cotsweep.models.trial import Trial
from cotsweep.models.tuned_start import start_tuned
from cotsweep.tasks.sampling import Chain, draw, seeded

PIECE_FLOATS = 2**17  # tokens x width in one CPU pass, so that activations stay in cache


class ChainModel(nn.Module):
    """Its methods take the steps that the mode shows: `model.shown(chain)`.

    A role is a token's place within its example: 0 for x, up to `period - 1` for y.
    """

    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self.trial = trial
        size = trial.model
        self.widths = [trial.task.widths_of_chain[index] for index in trial.shown]
        self.period = len(self.widths)
        last = self.period - 1
        # Outputs are read at the first len(targets) roles; targets[r] is the role predicted at r.
        self.targets = list(range(1, self.period)) if trial.stepwise else [last]
        between = ["step" if size.shared_steps else f"step{role}" for role in range(1, last)]
        self.names = ["x", *between, "y"]
        self.read_in = nn.ModuleDict()
        self.read_out = nn.ModuleDict()
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(seeded("weights", trial.seed).get_state())
            self.backbone = GPT2Model(gpt2_config(trial, vocabulary=1))
            for role, (name, width) in enumerate(zip(self.names, self.widths, strict=True)):
                self.read_in[name] = nn.Linear(width, size.width)
                if role in self.targets:
                    self.read_out[name] = nn.Linear(size.width, width)
            if size.init == "tuned":
                start_tuned(self)
            self.backbone.wte.requires_grad_(False)  # never read: tokens arrive as embeddings
            if not isinstance(trial.backbone, Gpt2):
                self.backbone = trial.backbone.build(self.backbone)  # type: ignore[attr-defined]
        self.net = (Gpt2Net if isinstance(trial.backbone, Gpt2) else UserNet)(self.backbone)

    def sample(self, prompts: int, examples: int, seed: int = 0) -> Chain:
        """Whole chains of the model's task, each from a function that training has not seen."""
        return draw(self.trial.task, prompts, examples, seeded("sample", seed))

    def shown(self, chain: Chain) -> Chain:
        return [chain[index] for index in self.trial.shown]

    def embed(self, steps: Chain) -> Tensor:
        """[batch, tokens, width], up to the last token at which an output is read."""
        if steps[0].shape[1] > self.trial.train.examples + 1:
            raise ValueError(
                f"the model has positions for {self.trial.train.examples} examples and a query, "
                f"not for {steps[0].shape[1] - 1}"
            )
        parts = [self.read_in[name](step) for name, step in zip(self.names, steps, strict=True)]
        tokens = torch.stack(parts, dim=2).flatten(1, 2)
        return tokens[:, : tokens.shape[1] - self.period + len(self.targets)]

    def forward(self, steps: Chain, past: list[Any] | None = None) -> list[Tensor]:
        """For each role in `targets`, predictions [batch, examples, width] from true steps."""
        tokens, roles = self.embed(steps), len(self.targets)
        starts = torch.arange(0, tokens.shape[1], self.period, device=tokens.device)
        asked = (starts[:, None] + torch.arange(roles, device=tokens.device)).flatten()
        hidden = self.net.run(tokens, asked, past).unflatten(1, (-1, roles))
        return [
            self.read_out[self.names[target]](at_role)
            for target, at_role in zip(self.targets, hidden.unbind(2), strict=True)
        ]

    def rollout(self, steps: Chain, own: Chain | None = None) -> tuple[list[Tensor], list[Tensor]]:
        """Predictions from true earlier steps, and with the query's own predictions fed back.

        Every example is the query for the true examples before it. Each fed-back step is one pass
        of a token per example, which sees the true prompt up to its x and its own earlier tokens.
        Where `steps` are corrupted, `own` holds each query's true steps.
        """
        past: list[Any] = []
        forced = self(steps, past)
        if own is not None:
            forced = self._continue(forced[0], list(past), own)
        return forced, self._continue(forced[0], past, None)

    def _continue(self, first: Tensor, past: list[Any], given: Chain | None) -> list[Tensor]:
        """Each query's predictions after the first, fed its `given` steps or else its own."""
        examples, device = first.shape[1], first.device
        starts = torch.arange(examples, device=device) * self.period
        prompt = torch.arange((examples - 1) * self.period + len(self.targets), device=device)
        mask = prompt <= starts[:, None]
        predictions = [first]
        for role in self.targets[:-1]:
            mask = torch.cat([mask, torch.eye(examples, dtype=torch.bool, device=device)], dim=1)
            tokens = self.read_in[self.names[role]](given[role] if given else predictions[-1])
            hidden = self.net.branch(tokens, starts + role, mask, past)
            predictions.append(self.read_out[self.names[role + 1]](hidden))
        return predictions

    @torch.no_grad()
    def predict(self, examples: Sequence[Tensor], query: Tensor) -> Tensor:
        """y [batch, width] for a query x [batch, d], after examples (x, s1, ..., y).

        Each step is [batch, n, width]. Give the whole chain, or just what the mode shows.
        """
        whole = len(examples) == len(self.trial.task.widths_of_chain)
        steps = self.shown(list(examples)) if whole else list(examples)
        if [step.shape[-1] for step in steps] != self.widths:
            raise ValueError(f"the examples must be steps of widths {self.widths}")
        blank = [query, *(query.new_zeros(len(query), width) for width in self.widths[1:])]
        joined = [torch.cat([a, b[:, None]], dim=1) for a, b in zip(steps, blank, strict=True)]
        return self.rollout(joined)[1][-1][:, -1]


def gpt2_config(trial: Trial, vocabulary: int) -> GPT2Config:
    return GPT2Config(
        vocab_size=vocabulary,
        n_positions=len(trial.shown) * (trial.train.examples + 1),
        n_embd=trial.model.width,
        n_layer=trial.model.layers,
        n_head=trial.model.heads,
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        use_cache=False,
        bos_token_id=None,
        eos_token_id=None,
    )
