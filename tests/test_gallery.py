"""The gallery's reproduction, against the folder that it ships with."""

import functools
import json

import pandas as pd
import pytest
from helpers import ROOT

import cotsweep
from cotsweep.engine.records import stale_note
from cotsweep.report import claims
from cotsweep.report.claims import statistics
from cotsweep.report.page import beside, conditions, describe
from cotsweep.report.selection import Selection
from cotsweep.store import Store
from cotsweep.sweep import load_sweeps

FOLDER = ROOT / "examples/reproduction"
BOTH_LENGTHS = [["train.steps/=2"], []]


@pytest.mark.parametrize(
    "asked",
    [
        [FOLDER / "all.yaml", "--scale=fast"],
        [FOLDER / "fig9.yaml", FOLDER / "fig10.yaml", "--scale=fast", "--set=train.steps/=2"],
        [FOLDER / "fig2.yaml", FOLDER / "fig3.yaml", "--scale=fast", "--set=train.steps/=2"],
        [FOLDER / "fig6.yaml", FOLDER / "fig7.yaml", "--scale=fast", "--set=train.steps/=2"],
        [FOLDER / "fig4.yaml", FOLDER / "fig5.yaml", "--scale=fast", "--set=train.steps/=2"],
        [FOLDER / "one-shot.yaml", FOLDER / "tiny-batch.yaml"],
        [FOLDER / "deep-models.yaml", FOLDER / "cot-i-standard.yaml", FOLDER / "cot-i-batch.yaml"],
        ["fig6", "fig7", "--scale=laptop", "--set=train.precision=bf16"],
    ],
)
def test_its_commands_are_stored(cli, asked):
    words = [*asked, f"--results={FOLDER}/results", "--json"]
    assert {trial["state"] for trial in json.loads(cli("plan", *words).out)["trials"]} == {"done"}


@pytest.mark.parametrize(
    "requests", sorted(ROOT.glob("examples/**/requests")), ids=lambda p: str(p.relative_to(ROOT))
)
def test_no_example_was_run_from_an_earlier_version_of_its_sweep(requests):
    store = Store(requests.parent)
    assert {stale_note(store, request) for request in store.requests()} == {""}


def assert_page_has(name, table_rows, count):
    page, found = (ROOT / "docs" / name).read_text().splitlines(), [*table_rows]
    assert len(found) == count
    assert [row for row in found if row not in page] == []


@functools.cache
def findings(scale, *overrides):
    """What the stored runs at this scale say of each claim, by its number."""
    store = Store(FOLDER / "results")
    records = [r for r in store.requests() if (r.scale, *r.overrides) == (scale, *overrides)]
    judged = claims.judge({r.figure: Selection(store, r) for r in records})
    return {finding.claim.number: finding for finding in judged}


def rows(scale, *overrides):
    """The table row of each claim that the stored runs at this scale can judge."""
    for finding in findings(scale, *overrides).values():
        if check := finding.deciding:
            what, value, interval, threshold = describe(check)
            cells = [finding.claim.number, finding.claim.statement, f"**{finding.verdict}**", what]
            cells += [f"{value} ({interval})", threshold, *beside(check)]
            yield "| " + " | ".join(map(str, cells)) + " |"


def test_its_verdicts_are_those_of_the_stored_runs():
    assert_page_has("gallery.md", rows("fast"), count=17)


@pytest.mark.parametrize(
    ("sweeps", "expected"),
    [
        ("fig9", "Seeds: 0. One seed says nothing about another."),
        ("fig3 fig11", "Seeds: 0, 1, 2."),
        ("fig9 fig3", "Seeds: 0 (fig9); 0, 1, 2 (fig3). One seed says nothing about another."),
    ],
)
def test_a_report_credits_no_sweep_with_the_seeds_of_another(sweeps, expected):
    store = Store(FOLDER / "results")
    records = [r for r in store.requests() if r.sweep in sweeps.split() and not r.overrides]
    assert conditions([Selection(store, r) for r in records])[0] == expected


def cot_i_rows(sweep):
    """A table row for each cell of a CoT-I sweep, with a value for each seed."""
    risks = cotsweep.load(FOLDER / "results", sweep=sweep).query("predictor == 'model' and n > 0")
    risks = risks.assign(ramp=risks["train.grow_spread"] * risks["train.curriculum_steps"])
    keys = ["mode", "model.layers", "train.steps", "ramp"]
    for (mode, layers, steps, ramp), cell in risks.groupby(keys):
        means = cell.pivot_table(index="seed", columns="probe", values="risk")
        last = cell.query("probe == 'composed' and n == n.max()").sort_values("seed")["risk"]
        blind = means["blind"] / means["composed"] if "blind" in means else []
        columns = ((means["composed"], 3), (last, 3), (blind, 2))
        cells = [", ".join(f"{value:.{digits}f}" for value in values) for values, digits in columns]
        yield f"| `{mode}` | {layers:.0f} | {steps:,.0f} | {ramp:,.0f} | {' | '.join(cells)} |"


@pytest.mark.parametrize(
    ("sweep", "cells"),
    [("cot-i", 3), ("cot-i-length", 4), ("cot-i-small", 3), ("cot-i-depth", 3), ("internal", 3)],
)
def test_the_cot_i_tables_are_those_of_the_stored_runs(sweep, cells):
    assert_page_has("cot-i.md", cot_i_rows(sweep), count=cells)


def batch_rows(sweep):
    """A table row for each CoT-I of a study of batches and rates."""
    risks = cotsweep.load(FOLDER / "results", sweep=sweep)
    keys = ["task.k", "train.steps", "train.batch", "train.matrix_lr", "seed"]
    for settings, model in risks.query("predictor == 'model' and n > 0").groupby(keys):
        means = model.groupby("probe")["risk"].mean()
        cells = [f"{value:,g}" for value in settings]
        cells += [f"{means['composed']:.3f}", f"{means['blind'] / means['composed']:.2f}"]
        yield f"| {' | '.join(cells)} |"


@pytest.mark.parametrize(("sweep", "models"), [("cot-i-batch", 7), ("cot-i-standard", 2)])
def test_the_batches_of_cot_i_are_those_of_the_stored_runs(sweep, models):
    assert_page_has("cot-i.md", batch_rows(sweep), count=models)


def layer_risks(sweep, overrides=None):
    """The models' risks of each layer for n > 0, whether it was trained in a chain or alone."""
    return cotsweep.load(FOLDER / "results", sweep=sweep, set=overrides).query(
        "predictor == 'model' and n > 0 and (mode == 'icl' or probe == 'per_layer')"
    )


def layer_1_rows():
    """A table row for each mode and length of training, with each seed's mean risk at each k."""
    alone = ["mode=icl", "task.only_layer=1", "task.d=10", "task.k=64"]
    asked = [*(("fig3", o) for o in BOTH_LENGTHS), ("fig9", []), ("fig9", alone)]
    risks = pd.concat(layer_risks(sweep, overrides) for sweep, overrides in asked)
    risks = risks.query("layer == 1 and `task.d` == 10 and `task.k` != 8")
    for (mode, steps), models in risks.groupby(["mode", "train.steps"]):
        means = models.groupby(["task.k", "seed"])["risk"].mean()
        cells = [", ".join(f"{mean:.3f}" for mean in means[k]) for k in (4, 16, 64)]
        yield f"| `{mode}` | {steps:,.0f} | {' | '.join(cells)} |"


def test_its_risks_of_layer_1_are_those_of_the_stored_runs():
    assert_page_has("gallery.md", layer_1_rows(), count=3)


def claim_6_rows():
    """A table row for each length: how far each seed's composed risk is from layer 2 at k = 64."""
    risks = pd.concat(cotsweep.load(FOLDER / "results", sweep="fig3", set=o) for o in BOTH_LENGTHS)
    risks = risks.query("predictor == 'model' and `task.k` == 64 and layer == 2")
    for steps, models in risks.groupby("train.steps"):
        curves = models.pivot_table(index=["probe", "seed"], columns="n", values="risk")
        apart = (curves.loc["composed"] - curves.loc["per_layer"]).to_numpy()
        largest = abs(statistics.smoothed(apart))[:, 20:].max(1)  # from n = 2d on
        yield f"| {steps:,.0f} | {' | '.join(f'{value:.4f}' for value in largest)} |"


def test_its_differences_of_claim_6_are_those_of_the_stored_runs():
    assert_page_has("gallery.md", claim_6_rows(), count=2)


def figure_2_rows():
    """A table row for each length of training and seed, from the smallest and the largest k."""
    asked = [["seeds=0", "train.steps/=4"], *BOTH_LENGTHS]
    risks = pd.concat(cotsweep.load(FOLDER / "results", sweep="fig2", set=o) for o in asked)
    risks = risks.query("predictor == 'model' and probe == 'composed'")
    for (steps, seed), models in risks.groupby(["train.steps", "seed"]):
        curves = {
            key: rows.sort_values("n")["risk"].to_numpy()[None]
            for key, rows in models.groupby(["task.d", "task.k"])
        }
        gaps = [abs(curves[d, 4] - curves[d, 16])[0, 2 * d :].mean() for d in (10, 20)]
        needed = [statistics.examples_needed(curves[d, 16])[1][0] for d in (10, 20)]
        cells = [f"{steps:,.0f}", f"{seed:.0f}", *(f"{gap:.3f}" for gap in gaps)]
        cells += [f"{n:.0f}" if n < float("inf") else "not reached" for n in needed]
        yield f"| {' | '.join(cells)} |"


def test_its_lengths_of_figure_2_are_those_of_the_stored_runs():
    assert_page_has("gallery.md", figure_2_rows(), count=7)


def mode_rows(sweep, keys):
    """A table row for each panel: each mode's mean risk, and what `blind` multiplies CoT-I's by."""
    risks = cotsweep.load(FOLDER / "results", sweep=sweep, set=[])
    for panel, models in risks.query("predictor == 'model' and n > 0").groupby(keys):
        means = models.groupby(["probe", "mode"])["risk"].mean()
        cells = [f"{means['composed', mode]:.3f}" for mode in ("icl", "cot_i", "cot_io")]
        blind = means["blind", "cot_i"] / means["composed", "cot_i"]
        name = "/".join(f"{part:.0f}" for part in panel)
        yield f"| {name} | {' | '.join(cells)} | {blind:.2f} |"


@pytest.mark.parametrize(
    ("sweep", "keys"),
    [("fig4", ["model.layers", "model.heads", "model.width"]), ("fig5", ["task.k"])],
)
def test_its_risks_of_the_three_modes_are_those_of_the_stored_runs(sweep, keys):
    assert_page_has("gallery.md", mode_rows(sweep, keys), count=3)


def tiny_batch_rows():
    """A table row for each batch: each mode's mean risk, and claim 7's two ratios."""
    risks = cotsweep.load(FOLDER / "results", sweep="tiny-batch")
    risks = risks.query("predictor == 'model' and probe == 'composed' and n > 0")
    table = risks.pivot_table(index="train.batch", columns="mode", values="risk")
    for batch, icl, cot_i, cot_io in table[["icl", "cot_i", "cot_io"]].itertuples():
        cells = [f"{value:.3f}" for value in (icl, cot_i, cot_io, cot_i / icl, cot_io / cot_i)]
        yield f"| {batch:.0f} | {' | '.join(cells)} |"


def test_its_batches_of_the_tiny_models_are_those_of_the_stored_runs():
    assert_page_has("gallery.md", tiny_batch_rows(), count=2)


def figure_6_rows():
    """A table row for each training: the risks from one example, and the steps to reach 0.1."""
    one_shot = "predictor == 'model' and probe == 'composed' and n == 1"
    chains = ["cot_io", "cot_3", "cot_2"]
    trainings = [("fig7", "no", BOTH_LENGTHS), ("fig6", "yes", [["train.steps/=4"], *BOTH_LENGTHS])]
    for sweep, curriculum, lengths in trainings:
        for overrides in lengths:
            asked = {"results": FOLDER / "results", "sweep": sweep, "set": overrides}
            final = cotsweep.load(**asked, scale="fast").query(one_shot).set_index("mode")
            history = cotsweep.load_history(**asked, scale="fast").query(one_shot)
            reached = history.query("risk <= 0.1").groupby("mode")["step"].min()
            cells = [curriculum, f"{final['train.steps'].iloc[0]:,.0f}"]
            cells += [f"{final.at[mode, 'risk']:.3f}" for mode in (*chains, "icl")]
            cells += [f"{reached[mode]:,.0f}" if mode in reached else "never" for mode in chains]
            yield f"| {' | '.join(cells)} |"


def test_its_lengths_of_figure_6_are_those_of_the_stored_runs():
    assert_page_has("gallery.md", figure_6_rows(), count=5)


def one_shot_rows():
    """A table row with and without the growing pool: CoT-2's risk with and without copying."""
    risks = cotsweep.load(FOLDER / "results", sweep="one-shot")
    risks = risks.query("predictor == 'model' and probe == 'composed' and n == 1")
    table = risks.pivot_table(index="train.grow_matrices", columns="model.copying", values="risk")
    for share, row in table.iterrows():
        yield f"| {share:g} | {row[0.3]:.3f} | {row[0]:.3f} |"


def test_its_ingredients_of_figure_6_are_those_of_the_stored_runs():
    assert_page_has("gallery.md", one_shot_rows(), count=2)


def wide_step_rows():
    """A table row for each kind of model, with layer 1's mean risk on each seed."""
    risks = layer_risks("wide-steps").query("layer == 1")
    for (mode, width), models in risks.groupby(["mode", "model.width"]):
        means = models.pivot_table(index="seed", columns="task.k", values="risk")
        cells = [", ".join(f"{mean:.3f}" for mean in means[k]) for k in (2, 32)]
        gap = (means[32] - means[2]).mean()
        yield f"| `{mode}` | {width:.0f} | {' | '.join(cells)} | {gap:.3f} |"


def test_its_risks_with_wide_steps_are_those_of_the_stored_runs():
    assert_page_has("gallery.md", wide_step_rows(), count=3)


def figure_9_rows():
    """A table row for each d and k: both mean risks of each layer, and claim 15's gap."""
    gaps = {check.what: check.measure.value for check in findings("fast")[15].checks}
    for (d, k), models in layer_risks("fig9", []).groupby(["task.d", "task.k"]):
        means, cells = models.groupby(["layer", "mode"])["risk"].mean(), []
        for layer in (1, 2):
            gap = gaps[f"d = {d:.0f}, k = {k:.0f}, layer {layer}: gap"]
            cells += [means[layer, "cot_io"], means[layer, "icl"], gap]
        yield f"| {d:.0f} | {k:.0f} | {' | '.join(f'{cell:.3f}' for cell in cells)} |"


def test_its_gaps_of_figure_9_are_those_of_the_stored_runs():
    assert_page_has("gallery.md", figure_9_rows(), count=6)


def figure_10_rows():
    """A table row for each shape of model, with its mean risk at each length."""
    risks = cotsweep.load(FOLDER / "results").query(
        "predictor == 'model' and probe == 'composed' and n > 0"
    )
    sweep = [FOLDER / "fig10.yaml"]
    lengths = [load_sweeps(sweep, "fast", o)[0].jobs for o in BOTH_LENGTHS]
    for twins in zip(*lengths, strict=True):
        means = [risks.loc[risks["trial"] == job.id, "risk"].mean() for job in twins]
        cells = [f"{mean:.3f}" for mean in means]
        shape = "{layers}/{heads}/{width}".format(**twins[0].trial.model.config)
        yield f"| {shape} | {' | '.join(cells)} |"


def test_its_risks_of_figure_10_are_those_of_the_stored_runs():
    assert_page_has("gallery.md", figure_10_rows(), count=7)


def deep_model_rows():
    """A table row for each depth and start, with each seed's mean risk."""
    risks = cotsweep.load(FOLDER / "results", sweep="deep-models")
    risks = risks.query("predictor == 'model' and probe == 'composed' and n > 0")
    for (layers, copying), models in risks.groupby(["model.layers", "model.copying"]):
        means = ", ".join(f"{mean:.3f}" for mean in models.groupby("seed")["risk"].mean())
        yield f"| {layers:.0f} | {copying:g} | {means} |"


def test_its_risks_of_deep_models_are_those_of_the_stored_runs():
    assert_page_has("gallery.md", deep_model_rows(), count=3)


def test_figure_10_on_a_gpu_is_as_near_to_the_cpus_as_its_page_says():
    on_gpu, mixed = (
        cotsweep.load(folder, sweep="fig10", set=[])
        .query("predictor == 'model' and probe == 'composed' and n > 0")
        .groupby("trial")["risk"]
        .mean()
        for folder in (ROOT / "examples/gpu-results", FOLDER / "results")
    )
    apart = (on_gpu / mixed - 1).abs()
    assert (apart > 0).sum() == 6  # the gallery's other one is the GPU's own
    deepest = apart.idxmax()
    assert apart.drop(deepest).max() < 0.02
    ends = f"ends at {on_gpu[deepest]:.3f} against {mixed[deepest]:.3f}"
    assert ends in (ROOT / "docs/gpu.md").read_text()
