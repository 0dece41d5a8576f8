"""Frozen, typed, self-checking dataclasses that sweep files mirror."""

from cotsweep.spec.backbones import Backbone, Gpt2
from cotsweep.spec.section import Kind, Section, digest, setting
from cotsweep.spec.settings import AS_WRITTEN, BLOCKS, SIZES, Eval, History, Model, Train
from cotsweep.spec.tasks import DeepLinear, ReluMlp, Task
from cotsweep.spec.trial import (
    BUILT_IN,
    NO_MODEL,
    BaselineJob,
    Job,
    Kinds,
    Trial,
    baseline_id,
    own_code,
    read_mode,
)

__all__ = [
    "AS_WRITTEN",
    "BLOCKS",
    "BUILT_IN",
    "NO_MODEL",
    "SIZES",
    "Backbone",
    "BaselineJob",
    "DeepLinear",
    "Eval",
    "Gpt2",
    "History",
    "Job",
    "Kind",
    "Kinds",
    "Model",
    "ReluMlp",
    "Section",
    "Task",
    "Train",
    "Trial",
    "baseline_id",
    "digest",
    "own_code",
    "read_mode",
    "setting",
]
