import codecs
import json
from pathlib import Path

import pytest

from cotsweep.config.settings import ModelConfig, TrainConfig
from cotsweep.sweep import load_sweeps, merge
from cotsweep.system import bundled
from cotsweep.tasks.deep_linear import DeepLinear
from cotsweep.tasks.relu_mlp import ReluMlp

CLEAN = "set:\n  train.lr: 0.001\ngrid:\n  mode: [icl, cot_io]\n  task.k: [4, 8]\n"


def trials(name, scale=None, overrides=()):
    return [
        job.trial for job in merge(j for s in load_sweeps([name], scale, overrides) for j in s.jobs)
    ]


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("train.lr: 1e-4", "lr", 0.0001),
        ("train.lr: [1e-3, 0.001]", "lr", 0.001),
        ("train.steps: 5e4", "steps", 50000),
        ("train.steps: 50_000", "steps", 50000),
        ('train.steps: "50000"', "steps", 50000),
        ("train: {steps: 010}", "steps", 10),
    ],
)
def test_values_are_read_by_their_fields_type(write, line, field, value):
    (trial,) = trials(write(f"grid:\n  {line}"))
    assert repr(getattr(trial.train, field)) == repr(value)


def test_spellings_of_a_mode_are_one_trial(write):
    assert [t.mode for t in trials(write("grid: {mode: [CoT-I/O, cot-io, COT_IO]}"))] == ["cot_io"]


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        f"---\n# 実験 — опыт\n{CLEAN}...\n".encode(),
        b"set: {train: {<<: &a {lr: 1, batch: 64}, lr: 1e-3}}\n" + CLEAN.encode()[23:],
    ],
)
def test_however_a_file_is_saved_it_gives_the_same_trials(write, content):
    Path("other.yaml").write_bytes(content)
    assert trials("other.yaml") == trials(write(CLEAN))


BOMB = "a: &a [1,1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{b}: &{b} [{','.join(['*' + a] * 10)}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)
MANY = str(list(range(1, 101)))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("set:\n  train.steps: 2.5", 2, ["train.steps", "whole number"]),
        ("set:\n  train.lr: 0,001", 2, ["train.lr", "decimal point"]),
        ("set:\n  train.lr: nan", 2, ["train.lr", "finite"]),
        ("set:\n  task.k: [4, 8]", 2, ["task.k", "'grid'"]),
        ("set:\n  task.k: 4\n  task.k: 8", 3, ["task.k", "line 2"]),
        ("set:\n  task.k: 4\n  task: {k: 8}", 3, ["task.k", "line 2"]),
        ("grid: {mode: icl}\nexlude: []", 2, ["exlude", "'exclude'"]),
        ("grid:\n  model.haeds: [2]", 2, ["model.haeds", "'model.heads'"]),
        (
            "grid:\n  model.width: [96, 100]\n  model.heads: 8",
            3,
            ["{model.width: 100, model.heads: 8}"],
        ),
        ("grid:\n  task.d, task.k:\n    - [1, 2]\n    - [3]", 4, ["task.d, task.k", "2 values"]),
        ("grid: {mode: [icl]}\nexclude:\n  - {mode: cot_i}", 3, ["matches nothing", "mode"]),
        ("grid: {mode: [icl]}\nexclude:\n  - {mode: icl}", 3, ["no trials"]),
        ("grid:\n  mode: []", 2, ["mode", "no values"]),
        ("# nothing", 1, ["empty"]),
        ("grid:\n\tmode: [icl]", 2, ["tab"]),
        ("```yaml\ngrid: {mode: icl}", 1, ["not valid YAML", "```yaml"]),
        ("include: absent.yaml", 1, ["absent.yaml"]),
        ("include: sweep.yaml", 1, ["circular"]),
        ("set: !!python/object/apply:os.mkdir [ran]", 1, ["tag"]),
        ("set: {task.kind: deep_linear, task.k: 3}", 1, ["no field 'k'"]),
        ("set: {task.kind: deep_linear, mode: cot_4}", 1, ["evenly"]),
        ("set:\n  eval.examples: 101", 2, ["learned positions", "train.examples = 100"]),
        ("set:\n  eval.drop: 3", 2, ["eval.drop", "no such layer"]),
        ("set:\n  eval.descent_steps: 3", 2, ["leaky_relu"]),
        ("figure: fig44\nset: {mode: icl}", 1, ["'fig4'"]),
        (f"grid: {{task.d: {MANY}, task.k: {MANY}, seed: {MANY}}}", 1, ["100,000"]),
        pytest.param(BOMB, 6, ["1 MB"], id="aliases"),
        pytest.param("#" * 1_000_001, 0, ["1 MB"], id="long"),
    ],
)
def test_bad_files_are_refused_with_the_place_and_the_cause(cli, write, text, line, words):
    status, out, err = cli("run", write(text))
    assert (status, out) == (2, "")
    assert err.startswith(f"cotsweep: sweep.yaml{f':{line}' if line else ''}: ")
    assert all(word in err for word in words), err
    assert [path.name for path in Path().iterdir()] == ["sweep.yaml"]


def test_later_wins(write):
    write(
        "figure: fig2\nset: {task.d: 1, task.k: 1, train.batch: 1, train.steps: 1, seed: 1}\n"
        "scales: {mine: {set: {train.batch: 4, train.steps: 4, task.k: 4}}}",
        "lib/first.yaml",
    )
    name = write("include: lib/first.yaml\nset: {task: {d: 2, k: 2}}\ngrid: {task.k: [3]}")
    (trial,) = trials(name, "mine", ["train.steps=5"])
    assert (trial.seed, trial.task.d, trial.task.k, trial.train.batch, trial.train.steps) == (
        1,
        2,
        3,
        4,
        5,
    )
    assert load_sweeps([name])[0].figure == "fig2"


def test_unions_joined_keys_excludes_and_seeds(write):
    name = write("""
        grid:
          - mode: [icl, cot_i]
            task.d, task.k: [[2, 3], [4, 5]]
          - {mode: cot_io}
        exclude: [{mode: icl, task.d: 4}]
        seeds: [0, 7]
    """)
    points = [("icl", 2, 3), ("cot_i", 2, 3), ("cot_i", 4, 5), ("cot_io", 10, 8)]
    found = [(t.mode, t.task.d, t.task.k, t.seed) for t in trials(name)]
    assert found == [(*point, seed) for point in points for seed in (0, 7)]


def test_a_scales_grid_replaces_an_axis_and_set_narrows_one(write):
    name = write(CLEAN + "scales: {mine: {grid: {task.k: [1, 2, 3]}}}")
    assert [t.task.k for t in trials(name, "mine", ["mode=icl"])] == [1, 2, 3]


def test_changing_the_kind_replaces_the_task(write):
    write("set: {task: {d: 7, k: 3}}", "first.yaml")
    (trial,) = trials(write("include: first.yaml\nset: {task.kind: deep_linear}"))
    assert (trial.task, trial.train.examples) == (DeepLinear(d=5, depth=6, pool=4), 10)


@pytest.mark.parametrize("scale", ["paper", "fast", "laptop", "smoke"])
def test_every_bundled_sweep_resolves_and_the_paper_is_44_models(scale):
    assert len(trials("paper", scale)) == 44
    for name in bundled.sweep_names():
        sweep = load_sweeps([name], default_scale=scale)[0]
        assert sweep.jobs or sweep.cells


def test_paper_scale_is_the_published_setting():
    train = TrainConfig(
        steps=500_000, batch=64, lr=1e-4, examples=100, optimizer="adam", precision="fp32"
    )
    sizes = [
        ModelConfig(layers=a, heads=b, width=c, init="gpt2")
        for a, b, c in [(3, 2, 64), (6, 4, 128), (12, 8, 256)]
    ]
    found = [(t.mode, t.model, t.task, t.train) for t in trials("fig4", "paper")]
    assert found == [
        (m, s, ReluMlp(d=10, k=8), train) for m in ("icl", "cot_i", "cot_io") for s in sizes
    ]


def test_fast_scale_keeps_the_papers_tasks_and_sizes():
    def problems(scale):
        found = trials("paper", scale)
        return sorted((t.mode, repr(t.task), t.model.size, t.train.examples) for t in found)

    assert problems("fast") == problems("paper")


def test_plan_prints_only_json_and_writes_nothing(cli):
    status, out, _ = cli("plan", "fig4", "fig5", "--json")
    plan = json.loads(out)
    assert (status, plan["scale"], len(plan["trials"])) == (0, "laptop", 15)
    assert {trial["state"] for trial in plan["trials"]} == {"waiting"}
    assert len({trial["name"] for trial in plan["trials"]}) == 15
    assert plan["trials"][0]["config"]["task"]["d"] == 5
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["nowhere/fig4.yaml"], "just 'fig4'"),
        (["fig4", "--scale", "labtop"], "'laptop'"),
        (["fig4", "--set", "train.step=3"], "'train.steps'"),
        (["fig4", "--set", "mode"], "key=value"),
    ],
)
def test_bad_options_are_refused(cli, words, hint):
    status, _, err = cli("plan", *words)
    assert status == 2
    assert hint in err
