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
    "commands.plan": "store.running engine.states cli.plan",
    "commands.run": "cli.run",
    "commands.work": "engine.plan engine.records",
    "core": "",
    "core.baselines": "evaluation.evaluate evaluation.baselines.linear tasks.solvers.posterior"
    " tasks.relu_mlp tasks.deep_linear",
    "core.descent": "tasks.solvers.descent",
    "core.evaluate": "evaluation.evaluate",
    "core.initial": "models.tuned_start",
    "core.inspection": "evaluation.inspection",
    "core.kernels": "native.kernels",
    "core.model": "models.chain_model",
    "core.native": "native.build",
    "core.nets": "models.backbones.gpt2",
    "core.optimizers": "training.optimizers training.parameter_groups",
    "core.perturb": "evaluation.prompts",
    "core.posterior": "tasks.solvers.posterior",
    "core.tasks": "tasks.sampling tasks.base tasks.relu_mlp tasks.deep_linear",
    "core.theorem": "tasks.solvers.theorem",
    "core.train": "training.trainer training.gradients",
    "core.twin": "models.fast_gpt2",
    "curves": "evaluation.curves",
    "estimate": "engine.estimate",
    "machine": "system.machine",
    "plots": "report.plots",
    "plugins": "config.registry config.source tasks.base models.backbone",
    "plugins.checks": "engine.worker.rehearsal engine.worker.released",
    "progress": "engine.progress",
    "runners": "engine.runners",
    "runners.orders": "engine.runners.context",
    "selection": "report.selection",
    "spec": "config.section config.settings config.registry models.trial models.backbones.gpt2"
    " tasks.relu_mlp tasks.deep_linear sweep.jobs",
    "spec.cost": "engine.cost",
    "spec.names": "sweep.names",
    "spec.schedule": "training.schedule",
    "tables": "store.frames",
    "worker": "engine.worker",
    "worker.jobs": "engine.worker.results engine.worker.released",
    "worker.training": "engine.worker.saved engine.worker.released",
}
MERGED = ("plugins", "spec")  # each of their files has the names of the whole folder
# An earlier name and today's, in whichever earlier module has today's.
RENAMED = {
    **{name: f"{name}Config" for name in ("Eval", "History", "Model", "Train")},
    **{name: f"ReluMlp.{name}" for name in ("activate", "deactivate", "weight_variance")},
    "bayes_layer": "ReluMlp.bayes_layer",
    "mlp_weights": "ReluMlp.draw_weights",
    "Gpt2Net": "Gpt2Decoder",
    "UserNet": "Decoder",
    "Kind": "Part",
    "Plugin": "Part",
    "Kinds": "Registry",
    "Orders": "RunContext",
    "Ticket": "QueuedJob",
    "Work": "RunPlan",
    "run": "prefill",
    "branch": "decode",
    "Trainer.advance": "Trainer.train_step",
    "Trainer.state": "Trainer.state_dict",
    "Trainer.restore": "Trainer.load_state_dict",
}


def _homes(module: str) -> list[str] | None:
    folder, _, file = module.partition(".")
    if module in MOVED or folder in MERGED:
        return MOVED.get(module, MOVED[folder]).split()
    return [f"{MOVED[folder]}.{file}"] if MOVED.get(folder) else None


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
        for earlier, current in RENAMED.items():
            if current.partition(".")[0] in names:
                owner, _, name = earlier.rpartition(".")
                setattr(names[owner] if owner else module, name, attrgetter(current)(module))
        if "built_in" in names:
            names["BUILT_IN"] = {
                prefix: names["built_in"]()[prefix] for prefix in ("task", "backbone")
            }
