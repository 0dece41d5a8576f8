"""Which optimiser trains which of a model's parameters, and at what rate."""

from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from cotsweep.config.settings import TrainConfig
from cotsweep.models.chain_model import ChainModel
from cotsweep.training.optimizers import Muon, Soap


def make_optimizers(model: ChainModel, train: TrainConfig) -> list[torch.optim.Optimizer]:
    """Each group remembers its full rate as `peak_lr`."""
    modules = list(model.backbone.modules())
    in_blocks = {m.weight for m in modules if isinstance(m, nn.Linear | Conv1D)}
    tables = {m.weight for m in modules if isinstance(m, nn.Embedding)}
    if train.own_embeddings:
        tables &= {table.weight for table in model.position_table}
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    matrices = [p for p in trained if p in in_blocks and train.optimizer != "adam"]
    apart = {*matrices, *tables}
    groups: list[dict[str, Any]] = [
        {"params": [p for p in trained if p not in apart]},
        {"params": [p for p in trained if p in tables], "lr": train.lr * train.position_rate},
    ]
    optimizers: list[torch.optim.Optimizer] = [
        torch.optim.Adam(groups, lr=train.lr, betas=(train.beta1, train.beta2), fused=True)
    ]
    if matrices:
        optimizers.append({"muon": Muon, "soap": Soap}[train.optimizer](matrices, train))
    if isinstance(muon := optimizers[-1], Muon) and not model.trial.backbone.source:
        # A user's backbone keeps the scale that its stored trials had.
        muon.outputs_first = any(isinstance(m, nn.Linear) for m in modules)
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["peak_lr"] = group["lr"]
    return optimizers
