"""The built-in baselines that suit any task."""
