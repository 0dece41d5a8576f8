import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

from helpers import ROOT


def test_a_wheel_built_from_the_sdist_runs_outside_the_checkout(smoke_paper):
    def call(*words):
        return subprocess.run(words, check=True, capture_output=True, text=True).stdout

    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", ROOT)
    venv.create("env")
    (wheel,) = Path("dist").glob("*.whl")
    call(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-deps", wheel)
    # The dependencies are borrowed; the editable install's own .pth file is not followed.
    (packages,) = Path("env/lib").glob("*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    assert "env/lib" in call("env/bin/python", "-c", "import cotsweep; print(cotsweep.__file__)")
    shutil.copytree(smoke_paper, "results")
    output = call(
        "env/bin/cotsweep", "run", "fig4", "--scale=smoke", "--set=eval.seed=1", "--runner=local"
    )
    assert "does not fit" not in output
    assert "Figure: results/figures/fig4-smoke" in output
