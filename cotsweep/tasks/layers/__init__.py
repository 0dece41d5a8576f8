"""Modules that tasks build. They import torch at once, so they lie apart from the tasks."""
