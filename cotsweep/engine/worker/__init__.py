"""Runs one job, from its start or its checkpoint to stored rows. Needs torch, never Ray."""

from cotsweep.engine.worker.attempt import Attempt
from cotsweep.engine.worker.saved import load_model

__all__ = ["Attempt", "load_model"]
