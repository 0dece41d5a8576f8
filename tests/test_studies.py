"""The three studies in examples/."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT

STUDIES = {"parity": 60, "diversity": 80, "regression": 40}  # and the most lines of their code


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_is_short_and_runs_at_smoke_scale(cli, name, monkeypatch):
    folder = ROOT / "examples" / name
    code = "".join(path.read_text() for path in folder.glob("*.py"))
    assert code.count("\n") <= STUDIES[name]
    imports = set(re.findall(r"^(?:import|from) cotsweep.*", code, re.MULTILINE))
    assert imports <= {"import cotsweep", "from cotsweep.report import plots"}

    ended = cli("run", folder / f"{name}.yaml", "--scale=smoke", "--set=seeds=0")
    assert ended.status == 0
    assert not re.search("does not fit|did not run", ended.out)
    assert len(list(Path("results/figures").glob("*.png"))) == 1
    results = Path("results").resolve()
    monkeypatch.chdir(folder)
    assert cli("report", f"--results={results}").status == 0
    checks = pd.read_parquet(results / "claims").query("claim > 17")
    assert len(checks) > 1
    assert checks["value"].notna().all()


@pytest.mark.parametrize("name", STUDIES)
def test_a_studys_stored_run_is_of_its_files_and_gives_its_stored_verdict(cli, name):
    shutil.copytree(ROOT / "examples" / name, folder := Path("examples", name))
    results = f"--results={folder}/results"
    trials = json.loads(cli("plan", folder / f"{name}.yaml", results, "--json").out)["trials"]
    assert {trial["state"] for trial in trials} == {"done"}
    shipped = pd.read_parquet(folder / "results/claims").query("claim > 17")
    shutil.rmtree(folder / "results/claims")
    assert cli("report", results).status == 0
    judged = pd.read_parquet(folder / "results/claims").query("claim > 17")
    assert len(judged) > 1
    pd.testing.assert_frame_equal(judged, shipped)
