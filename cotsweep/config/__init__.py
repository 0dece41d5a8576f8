"""Frozen, typed, self-checking settings, their ids, and the registry of parts."""
