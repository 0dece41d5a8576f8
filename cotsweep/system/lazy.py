"""`torch`, imported on first use, so that `plan` can read a task's file without waiting for it."""

import importlib
from typing import TYPE_CHECKING


class _LazyTorch:
    def __getattr__(self, name: str) -> object:
        found = getattr(importlib.import_module("torch"), name)
        setattr(self, name, found)
        return found


if TYPE_CHECKING:
    import torch as torch
else:
    torch = _LazyTorch()
