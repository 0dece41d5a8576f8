import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

import cotsweep
from cotsweep.cli import COMMANDS
from cotsweep.sweep.keys import ConfigSchema


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_tutorial_runs_as_written_but_at_smoke_scale(cli):
    for language, text in blocks("docs/tutorial.md"):
        if language != "sh":
            Path(text.split()[1]).write_text(text)
            continue
        for program, *words in map(shlex.split, text.replace("laptop", "smoke").splitlines()):
            if program == "python":
                subprocess.run([sys.executable, *words], check=True)
            else:
                assert (ended := cli(*words)).status == 0
    assert len(cotsweep.load_trials("results", sweep="maxout")) == 9
    assert len(list(Path("results/figures").glob("*.png"))) == 5
    assert ended.out.count(r"\\") == 3, ended.out  # LaTeX rows: the head and two modes
    assert "6 models, 6 stored" in cli("plan", "winners.yaml").out
    assert Path("wrong-steps.png").exists()


def test_the_manuals_probe_and_baseline_run(cli, tiny, write):
    (code,) = (text for language, text in blocks("docs/extending.md") if language == "python")
    assert cli("run", tiny(f"code: {write(code, 'measures.py')}")).status == 0
    risks = cotsweep.load("results")
    assert {"reversed_x", "previous_y"} <= {*risks["probe"], *risks["predictor"]}
    predicted = risks[~risks["predictor"].str.startswith("relu_descent")]
    assert len(cotsweep.load("results", metric="absolute_error")) == len(predicted)


def test_every_sweep_in_the_docs_and_examples_resolves(cli, write):
    pages = ["README.md", "docs/sweeps.md", "docs/extending.md", "docs/search.md"]
    texts = [text for page in pages for language, text in blocks(page) if language == "yaml"]
    examples = [path for path in ROOT.glob("examples/*.yaml") if path.stem != "kuberay"]
    for sweep in [write(text, f"{index}.yaml") for index, text in enumerate(texts)] + examples:
        assert cli("plan", sweep).status == 0


def test_every_field_and_command_is_documented_and_every_link_leads_somewhere():
    fields, commands = ((ROOT / f"docs/{page}.md").read_text() for page in ("sweeps", "commands"))
    assert [key for key in ConfigSchema().known() if f"`{key}`" not in fields] == []
    assert [name for name in COMMANDS if f"`cotsweep {name}" not in commands] == []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub("[',:`]", "", h.lower()).replace(" ", "-") for h in headings
                ]


@pytest.mark.parametrize(
    ("recipe", "sweep", "scale"),
    [("tuned", "ingredients", []), ("base", "recipe", ["--scale=laptop"])],
)
def test_the_tables_of_ingredients_are_the_stored_sweeps(cli, recipe, sweep, scale):
    stored, page = ROOT / "examples/recipe-results", (ROOT / "docs/performance.md").read_text()
    page = page.partition(f"### What each ingredient of `{recipe}`")[2].partition("\n#")[0]
    plan = json.loads(cli("plan", sweep, *scale, f"--results={stored}", "--json").out)
    assert {trial["state"] for trial in plan["trials"]} == {"done"}
    names = {trial["id"]: trial["name"].partition(" seed=")[0] for trial in plan["trials"]}
    risks = cotsweep.load(stored, sweep=sweep).query(
        "predictor == 'model' and probe == 'composed' and n > 0"
    )

    def by_seed(rows):
        return ", ".join(f"{risk:.3f}" for risk in rows.groupby("seed")["risk"].mean())

    found = re.findall(r"^\| `((?:cot_|icl).*)` \| .* \| (.*) \| (.*) \|$", page, re.MULTILINE)
    assert set(found) == {
        (name, by_seed(rows), by_seed(rows.query("n == 50")))
        for name, rows in risks.groupby(risks["trial"].map(names))
    }


def test_the_headline_figures_are_the_stored_ones(cli):
    stored, page = ROOT / "examples/fast-results", (ROOT / "docs/performance.md").read_text()
    words = ["headline", "hard", "longer", f"--results={stored}", "--json"]
    assert {t["state"] for t in json.loads(cli("plan", *words).out)["trials"]} == {"done"}
    risks = cotsweep.load(stored, sweep="headline").query(
        "predictor == 'model' and probe == 'composed'"
    )
    rows = re.findall(r"\| ([012]) \| [\d.]+ min \| (\d+) \| ([\d.]+) \|", page)[:3]
    assert len(rows) == 3
    for seed, first, highest in rows:
        curve = risks[risks["seed"] == int(seed)].set_index("n")["risk"]
        assert curve[curve <= 0.05].index.min() == int(first)
        assert round(curve.loc[60:].max(), len(highest) - 2) == float(highest)


def test_the_recipes_search_is_stored(cli):
    stored = f"--results={ROOT}/examples/recipe-results"
    assert "3 stored" in cli("plan", "hard-searched", stored).out
    cells = json.loads(cli("best", "recipe-search", stored, "--json").out)["cells"]
    assert [sum(cell["samples"].values()) for cell in cells] == [20] * 3
