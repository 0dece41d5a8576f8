"""Heavy libraries, imported on first use, so that `plan` does not wait for those it never calls."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING


class _LazyModule:
    def __init__(self, module: str) -> None:
        self._module = module
        self._loaded: ModuleType | None = None  # kept, since an import breaks a compiled graph

    def __getattr__(self, name: str) -> object:
        if self._loaded is None:
            self._loaded = importlib.import_module(self._module)
        return getattr(self._loaded, name)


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
