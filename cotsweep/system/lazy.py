"""Heavy libraries, imported on first use, so that `plan` does not wait for those it never calls."""

import importlib
from typing import TYPE_CHECKING


class _LazyModule:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> object:
        return getattr(importlib.import_module(self._module), name)


if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    import torch
    from pyarrow import fs, parquet
else:
    np, pa, torch, fs, parquet = map(
        _LazyModule, ("numpy", "pyarrow", "torch", "pyarrow.fs", "pyarrow.parquet")
    )

__all__ = ["fs", "np", "pa", "parquet", "torch"]
