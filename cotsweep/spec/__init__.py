"""Frozen, typed, self-checking dataclasses that sweep files mirror."""

from cotsweep.spec.section import Section, digest, setting
from cotsweep.spec.settings import AS_WRITTEN, BLOCKS, SIZES, Eval, History, Model, Train
from cotsweep.spec.tasks import TASKS, DeepLinear, ReluMlp, Task
from cotsweep.spec.trial import BaselineJob, Job, Trial, baseline_id, read_mode, task_from_config

__all__ = [
    "AS_WRITTEN",
    "BLOCKS",
    "SIZES",
    "TASKS",
    "BaselineJob",
    "DeepLinear",
    "Eval",
    "History",
    "Job",
    "Model",
    "ReluMlp",
    "Section",
    "Task",
    "Train",
    "Trial",
    "baseline_id",
    "digest",
    "read_mode",
    "setting",
    "task_from_config",
]
