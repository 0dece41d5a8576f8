"""Tasks and backbones from a user's Python file. `docs/extending.md` shows how to write one."""

from cotsweep.plugins.bases import Backbone, Task
from cotsweep.plugins.loading import kinds_in, read_source

__all__ = ["Backbone", "Task", "kinds_in", "read_source"]
