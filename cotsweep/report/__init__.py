"""Stored rows to figures, tables and verdicts. Needs neither torch nor Ray."""
