"""Families of functions to learn in context: one file for each, with its baselines."""
