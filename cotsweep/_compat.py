"""Keeps the modules and names of earlier releases importable. Nothing in the package uses them."""

import importlib
from importlib.machinery import ModuleSpec
from operator import attrgetter
from types import ModuleType

# An earlier module, and those that hold its names now. A folder stands for its files too.
MOVED = {
    "bundled": "system.bundled",
    "claims": "report.claims",
    "commands": "cli",
    "commands.work": "engine.plan engine.records",
    "core": "",
    "core.baselines": "evaluation.baselines",
    "core.descent": "tasks.solvers.descent",
    "core.evaluate": "evaluation.evaluate",
    "core.initial": "models.tuned_start",
    "core.inspection": "evaluation.inspection",
    "core.kernels": "native.kernels",
    "core.model": "models.chain_model",
    "core.native": "native.build",
    "core.nets": "models.nets",
    "core.optimizers": "training.optimizers training.parameter_groups",
    "core.perturb": "evaluation.prompts",
    "core.posterior": "tasks.solvers.posterior",
    "core.tasks": "tasks.sampling",
    "core.theorem": "tasks.solvers.theorem",
    "core.train": "training.trainer",
    "core.twin": "models.fast_gpt2",
    "curves": "evaluation.curves",
    "estimate": "engine.estimate",
    "machine": "system.machine",
    "plots": "report.plots",
    "progress": "engine.progress",
    "runners": "engine.runners",
    "runners.orders": "engine.runners.context",
    "selection": "report.selection",
    "spec": "config.section config.settings models.trial models.backbone tasks.base"
    " tasks.relu_mlp tasks.deep_linear sweep.jobs",
    "tables": "store.frames",
    "worker": "engine.worker",
}
# Today's name, and the earlier one.
RENAMED = {
    "EvalConfig": "Eval",
    "RunContext": "Orders",
}


def _homes(module: str) -> list[str] | None:
    folder, _, file = module.partition(".")
    if module in MOVED:
        return MOVED[module].split()
    return [f"{MOVED[folder]}.{file}"] if folder in MOVED else None


class EarlierModules:
    """An import hook that assembles an earlier module from today's."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        package, _dot, module = name.partition(".")
        if package != "cotsweep" or _homes(module) is None:
            return None
        return ModuleSpec(name, self, is_package="." not in module)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        names = vars(module)
        for home in _homes(module.__name__.partition(".")[2]) or []:
            found = vars(importlib.import_module(f"cotsweep.{home}"))
            names.update({name: found[name] for name in found if not name.startswith("__")})
        for current, earlier in RENAMED.items():
            owner, _, method = current.partition(".")
            if owner in names:
                setattr(names[owner] if method else module, earlier, attrgetter(current)(module))
