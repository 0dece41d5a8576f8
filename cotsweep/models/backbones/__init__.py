"""The built-in backbones, one to a file."""
