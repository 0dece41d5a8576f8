import ast
import graphlib
import subprocess
import sys

import pytest
from helpers import ROOT

# Each may import only those before it.
ORDER = [
    *("errors", "system", "config"),
    *("native", "tasks", "models"),
    *("evaluation", "training"),
    *("sweep", "store"),
    *("report", "engine", "bench"),
    *("cli", "__main__"),
]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "cotsweep").rglob("*.py")
}


def imports(path):
    """Every module that a file imports, inside functions and for type checking too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        if isinstance(node, ast.ImportFrom):
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else node.module for name in inner)


GRAPH = {name: set(imports(path)) for name, path in FILES.items() if name != "cotsweep"}


def test_imports_point_down_name_no_earlier_module_and_leave_ray_to_the_runners():
    for module, imported in GRAPH.items():
        for name in imported:
            assert not name.startswith("ray") or module.startswith("cotsweep.engine.runners")
            if name.startswith("cotsweep."):
                assert name in FILES, f"{module} imports {name}"
                theirs, own = (ORDER.index(m.split(".")[1]) for m in (name, module))
                assert theirs <= own, f"{module} imports {name}"


def test_no_import_goes_in_a_circle():
    order = list(graphlib.TopologicalSorter(GRAPH).static_order())  # raises on a circle
    assert order.index("cotsweep.tasks.base") < order.index("cotsweep.cli.run")


def test_only_a_parts_own_file_names_it():
    parts = ("tasks.relu_mlp", "tasks.deep_linear", "backbones.", "probes.", "baselines.")
    named = {(m, n) for m in GRAPH for n in GRAPH[m] if any(part in n for part in parts)}
    assert named == set()


def modules_after(code):
    code += "\nimport sys; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("words", ["plan fig4", "status", "figures fig1", "run fig1"])
def test_commands_that_train_nothing_import_neither_torch_nor_ray(smoke_paper, words):
    words = [*words.split(), "--scale", "smoke", "--results", str(smoke_paper)]
    loaded = modules_after(f"from cotsweep.cli import main; assert main({words}) == 0")
    assert "pyarrow" in loaded
    assert not loaded & {"torch", "ray"}


def test_training_needs_only_what_a_bare_gpu_machine_has(tiny):
    absent = ["ray", "pydantic", "seaborn", "matplotlib", "scipy"]
    loaded = modules_after(
        f"import sys; sys.modules.update(dict.fromkeys({absent}))\n"
        "import cotsweep.engine.worker, cotsweep.bench.contender, cotsweep.cli.bench\n"
        f"assert cotsweep.run('{tiny()}', runner='local').worked_on"
    )
    assert "transformers" in loaded
