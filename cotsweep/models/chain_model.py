"""A backbone between a task's read-ins and read-outs, prompted with chains in one of the modes."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers import GPT2Config, GPT2Model

from cotsweep.models import fp32_attention
from cotsweep.models.backbone import Cache, sized_gpt2
from cotsweep.models.trial import INTERNAL, Trial
from cotsweep.models.tuned_start import start_read_out, start_tuned
from cotsweep.tasks.base import draw
from cotsweep.tasks.sampling import Chain, seeded

PIECE_FLOATS = 2**17  # tokens x width in one CPU pass, so that activations stay in cache


class Rollout(NamedTuple):
    """For each step that the model outputs, its predictions [batch, examples, width]."""

    teacher_forced: list[Tensor]  # given the query's true earlier steps
    fed_back: list[Tensor]  # given the model's own

    @property
    def y(self) -> Tensor:
        return self.fed_back[-1]


class ChainModel(nn.Module):
    """Predicts each example's steps from the examples before it.

    `steps` is always `model.shown(chain)`: the part of a chain that the mode puts in the prompt.
    A role is a token's place within its example: 0 for x, up to `period - 1` for y.
    """

    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self.trial = trial
        size, task = trial.model, trial.task
        self.widths = [task.widths_of_chain[step] for step in trial.shown_steps]
        self.period = len(self.widths)
        last = self.period - 1
        # Outputs are read at the first len(targets) roles; targets[r] is the role predicted at r.
        self.targets = list(range(1, self.period)) if trial.stepwise else [last]
        between = ["step" if size.shared_steps else f"step{role}" for role in range(1, last)]
        self.names = ["x", *between, "y"]
        self.read_in, self.read_out = nn.ModuleDict(), nn.ModuleDict()
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(seeded("weights", trial.seed).get_state())
            gpt2 = self.backbone = GPT2Model(gpt2_config(trial, vocabulary=1))
            if trial.train.precision == "bf16":
                gpt2.set_attn_implementation(fp32_attention.IMPLEMENTATION)
            for role, (name, step) in enumerate(zip(self.names, trial.shown_steps, strict=True)):
                self.read_in[name] = task.read_in(step, size.width)
                if role in self.targets:
                    self.read_out[name] = task.read_out(step, size.width)
            if size.init == "tuned":
                start_tuned(trial, gpt2, self.read_in, self.read_out)
            gpt2.wte.requires_grad_(False)  # never read: tokens arrive as embeddings
            self.position_table = [gpt2.wpe]  # in a list, to stay out of the state dict
            self.backbone = trial.backbone.build(gpt2)
            if size.init == "tuned":
                trial.backbone.adopt_start(self.backbone, gpt2, size)
            if trial.mode == INTERNAL:  # last, so that the backbone starts as in cot_i
                self.step_read_outs = _step_read_outs(trial, self.read_in, self.names)
        self.net = trial.backbone.make_decoder(self.backbone)
        self.loss = task.hook("loss")

    def frozen(self) -> "ChainModel":
        """A quicker model for as long as the weights stay as they are; or else itself."""
        if self.trial.backbone.source or (net := self.net.frozen()) is self.net:
            return self  # a user's backbone may have altered GPT-2's layers
        model = copy.copy(self)
        model.net = net
        return model

    def sample(self, prompts: int, examples: int, seed: int = 0) -> Chain:
        """Draws whole chains of the model's task, from functions that training has not seen."""
        return draw(self.trial.task, prompts, examples, seeded("sample", seed))

    def shown(self, chain: Chain) -> Chain:
        return [chain[step] for step in self.trial.shown_steps]

    def embed(self, steps: Chain) -> Tensor:
        """[batch, tokens, width], up to the last token at which an output is read."""
        if steps[0].shape[1] > self.trial.train.examples + 1 and not self.trial.backbone.any_length:
            raise ValueError(
                f"the model has positions for {self.trial.train.examples} examples and a query, "
                f"not for {steps[0].shape[1] - 1}"
            )
        parts = [self.read_in[name](step) for name, step in zip(self.names, steps, strict=True)]
        tokens = torch.stack(parts, dim=2).flatten(1, 2)
        return tokens[:, : tokens.shape[1] - self.period + len(self.targets)]

    def forward(self, steps: Chain, kv_cache: Cache | None = None) -> list[Tensor]:
        """For each role in `targets`, predictions [batch, examples, width] from true steps."""
        return self.predictions_of(self.targets, steps, kv_cache)

    def predictions_of(
        self, targets: list[int], steps: Chain, kv_cache: Cache | None = None
    ) -> list[Tensor]:
        """As `forward`, for a run of neighbours among the `targets`."""
        hidden = self._hidden(steps, self.targets.index(targets[0]), len(targets), kv_cache)
        return [
            self.read_out[self.names[target]](at_role)
            for target, at_role in zip(targets, hidden.unbind(2), strict=True)
        ]

    def _hidden(self, steps: Chain, first: int, roles: int, kv_cache: Cache | None) -> Tensor:
        """The last states [batch, examples, roles, width] at the roles from `first` on."""
        tokens = self.embed(steps)
        starts = torch.arange(first, tokens.shape[1], self.period, device=tokens.device)
        output_positions = (starts[:, None] + torch.arange(roles, device=tokens.device)).flatten()
        return self.net.prefill(tokens, output_positions, kv_cache).unflatten(1, (-1, roles))

    def trained_outputs(self, steps: Chain) -> dict[int, Tensor]:
        """The predictions that training scores, by role. cot_internal reads all at the x token."""
        if self.trial.mode != INTERNAL:
            return dict(zip(self.targets, self(steps), strict=True))
        at_x = self._hidden(steps, 0, 1, None)[:, :, 0]
        read_outs = [*self.step_read_outs, self.read_out["y"]]
        return {role: read_out(at_x) for role, read_out in enumerate(read_outs, start=1)}

    def rollout(self, steps: Chain, own: Chain | None = None) -> Rollout:
        """Answers every example as the query that follows the examples before it.

        Each fed-back step is one pass of a token per example, which sees the prompt up to its x
        and its own earlier tokens. Where `steps` are corrupted, `own` holds the true ones.
        """
        kv_cache: Cache = []
        forced = self(steps, kv_cache)
        if own is not None:
            forced = self._continue(forced[0], list(kv_cache), own)
        return Rollout(forced, self._continue(forced[0], kv_cache, None))

    def _continue(self, first: Tensor, kv_cache: Cache, given: Chain | None) -> list[Tensor]:
        """Each query's predictions after the first, fed its `given` steps or else its own."""
        examples, device = first.shape[1], first.device
        starts = torch.arange(examples, device=device) * self.period
        prompt = torch.arange((examples - 1) * self.period + len(self.targets), device=device)
        mask = prompt <= starts[:, None]
        predictions = [first]
        for role in self.targets[:-1]:
            mask = torch.cat([mask, torch.eye(examples, dtype=torch.bool, device=device)], dim=1)
            step = given[role] if given else self._fed_back(predictions[-1], role)
            tokens = self.read_in[self.names[role]](step)
            hidden = self.net.decode(tokens, starts + role, mask, kv_cache)
            predictions.append(self.read_out[self.names[role + 1]](hidden))
        return predictions

    def _fed_back(self, prediction: Tensor, role: int) -> Tensor:
        return self.trial.task.feed_back(prediction, self.trial.shown_steps[role])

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
        return self._fed_back(self.rollout(joined).y, -1)[:, -1]


def _step_read_outs(trial: Trial, read_in: nn.ModuleDict, names: list[str]) -> nn.ModuleList:
    """One for each step between x and y, since they all read the same token."""
    between = trial.shown_steps[1:-1]
    read_outs = nn.ModuleList(trial.task.read_out(step, trial.model.width) for step in between)
    if trial.model.init == "tuned":
        for name, read_out in zip(names[1:], read_outs, strict=False):
            start_read_out(trial, read_in[name], read_out)
    return read_outs


def gpt2_config(trial: Trial, vocabulary: int) -> GPT2Config:
    return sized_gpt2(trial.model, len(trial.shown_steps) * (trial.train.examples + 1), vocabulary)
