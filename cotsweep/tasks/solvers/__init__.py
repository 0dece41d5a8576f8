"""Classical estimators, from which tasks build their baselines."""
