"""Programs written against the first release keep working. `test_pins.py` is one too."""

import importlib
import runpy
import shutil
import sys

import pytest
from helpers import ROOT

RELEASE = ROOT / "tests/release"
# The worker's three job classes became `Attempt`.
MERGED_AWAY = {"BaselineWork", "TrialWork", "Training", "history_settings", "chain_widths"}


def test_every_function_and_class_of_the_release_can_still_be_imported():
    lost = []
    for module, *names in map(str.split, (RELEASE / "names.txt").read_text().splitlines()):
        found = importlib.import_module(module)
        lost += [name for name in names if not hasattr(found, name)]
    assert set(lost) == MERGED_AWAY


@pytest.mark.parametrize(
    "script", sorted((RELEASE / "analysis").glob("*.py")), ids=lambda path: path.stem
)
def test_a_copy_of_a_figure_script_runs(smoke_paper, monkeypatch, script):
    figure = smoke_paper / f"figures/{script.stem}-smoke.png"
    figure.unlink()
    monkeypatch.setattr(sys, "argv", [script.name, "--results", str(smoke_paper)])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(shutil.copy(script, "."), run_name="__main__")
    assert figure.exists()

    from cotsweep.report.selection import Selection
    from cotsweep.store import Store

    own, store = runpy.run_path(script.name), Store(smoke_paper)
    request = next(r for r in store.requests() if r.sweep == script.stem)
    assert own["draw"](own["data"](Selection(store, request))).axes
