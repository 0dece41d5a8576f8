"""The experiment as one would first write it, with the libraries' defaults. Only `cot_io`."""

import torch
from torch import Tensor, nn
from transformers import GPT2Config, GPT2Model

from cotsweep.models.chain_model import ChainModel, gpt2_config
from cotsweep.models.trial import Trial
from cotsweep.tasks.base import draw
from cotsweep.tasks.sampling import Chain, seeded, squared_error
from cotsweep.training import schedule


class PlainModel(nn.Module):
    """It starts from the weights of cotsweep's model, so that their numbers can be compared."""

    def __init__(self, trial: Trial) -> None:
        super().__init__()
        ours = ChainModel(trial)
        self.names, self.read_in, self.read_out = ours.names, ours.read_in, ours.read_out
        self.backbone = GPT2Model(gpt2_config(trial, GPT2Config().vocab_size))
        weights = ours.backbone.state_dict() | {"wte.weight": self.backbone.wte.weight}
        self.backbone.load_state_dict(weights)

    def embed(self, chain: Chain) -> Tensor:
        parts = [self.read_in[name](step) for name, step in zip(self.names, chain, strict=True)]
        return torch.stack(parts, dim=2).flatten(1, 2)

    def forward(self, chain: Chain) -> list[Tensor]:
        hidden = self.backbone(inputs_embeds=self.embed(chain)).last_hidden_state
        steps = enumerate(self.names[1:])
        return [self.read_out[name](hidden[:, role :: len(chain)]) for role, name in steps]

    def rollout(self, chain: Chain) -> Tensor:
        """y for every n. One pass gives all first steps; each later one is a pass for each n."""
        tokens, first, answers = self.embed(chain), self(chain)[0], []
        for n in range(first.shape[1]):
            prompt, step = tokens[:, : n * len(chain) + 1], first[:, n]
            for role in range(1, len(chain) - 1):
                prompt = torch.cat([prompt, self.read_in[self.names[role]](step)[:, None]], dim=1)
                hidden = self.backbone(inputs_embeds=prompt).last_hidden_state
                step = self.read_out[self.names[role + 1]](hidden[:, -1])
            answers.append(step)
        return torch.stack(answers, dim=1)


class PlainTrainer:
    def __init__(self, trial: Trial, device: torch.device) -> None:
        self.trial, self.device, self.step = trial, device, 0
        self.model = PlainModel(trial).to(device)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=trial.train.lr)

    def train_step(self) -> Tensor:
        trial, generator = self.trial, seeded("train", self.trial.seed, self.step)
        examples = schedule.prompt_examples(trial.train, self.step)
        chain = [
            s.to(self.device) for s in draw(trial.task, trial.train.batch, examples, generator)
        ]
        loss = torch.stack([*map(squared_error, self.model(chain), chain[1:])]).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.step += 1
        return loss.detach()

    advance = train_step  # its name in earlier releases
