"""Runners schedule jobs onto workers. `local` needs no Ray; `tune` goes through Ray Tune."""
