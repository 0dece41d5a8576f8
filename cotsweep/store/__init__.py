"""The results folder. `docs/results.md` describes its format."""

from cotsweep.store.folder import Contents, Store
from cotsweep.store.requests import Request

__all__ = ["Contents", "Request", "Store"]
