"""The model that reads prompts, its backbones, and the trial that specifies it."""
