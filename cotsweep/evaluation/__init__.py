"""Risks of models and baselines on shared prompts, and inspection of a model's inside."""
