"""Attention that stays in fp32 while the rest of a pass is in bf16.

torch's backward pass reads the attention's rounded output. In bf16 the gradients of a query's
scores then do not sum to zero, and a trained model's large keys make the rest a false gradient.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

IMPLEMENTATION = "cotsweep_fp32"  # its name among transformers' kinds of attention


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype == torch.bfloat16 else value


def in_fp32(attend: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Takes `attend` out of any autocast, and widens its positional tensors from that bf16."""
    device = next(value.device for value in args if isinstance(value, Tensor))
    if not torch.is_autocast_enabled(device.type):
        return attend(*args, **kwargs)
    with torch.autocast(device.type, enabled=False):
        return attend(*map(_widened, args), **kwargs)


def _for_transformers(*args: Any, **kwargs: Any) -> Any:
    return in_fp32(sdpa_attention_forward, *args, **kwargs)


AttentionInterface.register(IMPLEMENTATION, _for_transformers)
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
