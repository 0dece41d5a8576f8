"""The science: tasks, the model, training, evaluation and baselines. Needs torch, never Ray."""
