import ast
import subprocess
import sys

import pytest
from helpers import ROOT

LAYERS = [
    {"errors", "spec", "bundled", "machine", "progress", "curves"},
    {"sweep", "store", "core", "plugins"},
    {"worker", "tables", "selection", "estimate"},
    {"runners", "plots", "claims", "bench"},
    {"commands"},
    {"cli", "__main__", "__init__"},
]
LAYER_OF = {name: index for index, names in enumerate(LAYERS) for name in names}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        if isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_down_and_only_runners_import_ray():
    for path in (ROOT / "cotsweep").rglob("*.py"):
        own = path.relative_to(ROOT / "cotsweep").parts[0].removesuffix(".py")
        for package, *inner in imports(path):
            assert package != "ray" or own == "runners", path
            if package == "cotsweep" and inner and inner[0] != "__version__":
                assert LAYER_OF[inner[0]] <= LAYER_OF[own], f"{path} imports {inner}"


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
    absent = ["ray", "pydantic", "seaborn", "matplotlib"]
    loaded = modules_after(
        f"import sys; sys.modules.update(dict.fromkeys({absent}))\n"
        "import cotsweep.engine.worker, cotsweep.bench.contender, cotsweep.cli.bench\n"
        f"assert cotsweep.run('{tiny()}', runner='local').worked_on"
    )
    assert "transformers" in loaded
