"""Every number of every figure, against the stored tables read with plain pandas."""

import json
import shutil

import pandas as pd
import pytest

MODES = {"icl": "ICL", "cot_i": "CoT-I", "cot_io": "CoT-I/O"}
CHAINS = {"icl": "ICL", "cot_2": "CoT-2", "cot_3": "CoT-3", "cot_io": "CoT-6"}
SIZES = ["1/1/8", "2/2/16", "3/4/32"]
D_AND_K = [(d, k) for d in (3, 6) for k in (1, 2, 3)]
WIDE_K = (1, 3, 8)
LINEAR = {"kind": "deep_linear", "d": 5, "depth": 6, "k": None, "only_layer": None}
# The smoke scale's usual model, and its composed risk.
USUAL = {"kind": "relu_mlp", "d": 3, "k": 2, "depth": 2, "only_layer": 0}
USUAL |= {"predictor": "model", "probe": "composed"}


class Stored:
    def __init__(self, folder):
        self.folder, self.owners = folder, {}
        for table in ("trials", "tasks"):
            for row in pd.read_parquet(folder / table).itertuples() if self.has(table) else ():
                config = json.loads(row.config)
                shape = [str(config.get("model", {}).get(n)) for n in ("layers", "heads", "width")]
                own = {"mode": config.get("mode"), "size": "/".join(shape)}
                self.owners[row.trial] = config["task"] | own
        names = [table for table in ("risks", "blocks", "history") if self.has(table)]
        self.tables = {t: dict([*pd.read_parquet(folder / t).groupby("trial")]) for t in names}

    def has(self, table):
        return (self.folder / table).exists()

    def rows(self, table="risks", **where):
        where = (
            USUAL | ({} if "predictor" in where else {"mode": "cot_io", "size": "2/2/16"}) | where
        )
        columns = {c: where.pop(c) for c in ("predictor", "probe", "layer", "n") if c in where}
        if columns["predictor"] != "model":
            where["mode"] = None
        (owner,) = (
            trial
            for trial, config in self.owners.items()
            if all(config.get(name) == value for name, value in where.items())
        )
        rows = self.tables[table][owner]
        return rows[(rows[list(columns)] == pd.Series(columns)).all(axis=1)]

    def curve(self, **where):
        return points(self.rows(**where), "n")

    def one_shot(self, **where):
        return points(self.rows("history", n=1, **LINEAR, **where), "step")

    def bar(self, x, **where):
        blocks = self.rows("blocks", **where).query("n > 0").groupby("block")["risk"].mean()
        mean = self.rows(**where).query("n > 0")["risk"].mean()
        return points(pd.DataFrame({"x": [x], "risk": mean, "stderr": blocks.std() / 20**0.5}), "x")


def points(rows, x):
    rows = rows.sort_values(x)
    risk, margin = rows["risk"], 1.96 * rows["stderr"]
    low, high = (risk - margin).clip(lower=0), risk + margin
    return pd.DataFrame({"x": rows[x], "risk": risk, "low": low, "high": high})


def by_d_and_k(s, panel, **where):
    return {(panel, f"d = {d}, k = {k}"): s.curve(d=d, k=k, **where) for d, k in D_AND_K}


def by_layer(s, panels):
    return {
        (panel, f"k = {k}"): s.curve(k=k, probe="per_layer", layer=layer)
        for layer, panel in enumerate(panels, start=1)
        for k in WIDE_K
    }


def fig1(s):
    modes = {("a", label): s.curve(depth=3, mode=mode) for mode, label in MODES.items()}
    return modes | {("a", "Bayes limit"): s.curve(depth=3, predictor="bayes")}


def fig2(s):
    series = by_d_and_k(s, "a")
    for d in (3, 6):
        series["b", f"d = {d}, k = 3"] = s.curve(d=d, k=3).eval(f"x = x / {d}")
    return series


def fig3(s):
    series = by_layer(s, "bc") | {("a", f"k = {k}"): s.curve(k=k) for k in WIDE_K}
    for k, layer in zip(WIDE_K, (1, 1, 2), strict=True):
        series["a", f"k = {k}, layer {layer}"] = s.curve(k=k, probe="per_layer", layer=layer)
    return series


def fig4(s):
    series = {(panel, "Bayes limit"): s.curve(predictor="bayes") for panel in "bcd"}
    for mode, label in MODES.items():
        series["a", label] = pd.concat(s.bar(size, mode=mode, size=size) for size in SIZES)
        for panel, size in zip("bcd", SIZES, strict=True):
            series[panel, label] = s.curve(mode=mode, size=size)
    return series


def fig5(s):
    series = {}
    for panel, (mode, label) in zip("dcb", MODES.items(), strict=True):
        series["a", label] = pd.concat(s.bar(k, mode=mode, k=k) for k in (1, 2, 3))
        series |= {(panel, f"k = {k}"): s.curve(mode=mode, k=k) for k in (1, 2, 3)}
    return series


def fig6(s):
    series = {("a", "least squares"): s.curve(predictor="least_squares", **LINEAR)[1:]}
    for mode, label in CHAINS.items():
        series["a", label] = s.curve(mode=mode, **LINEAR)[1:]
        series["b", label] = s.one_shot(mode=mode)
    return series


def fig7(s):
    series = {("a", label): s.one_shot(mode=mode).query("x <= 2") for mode, label in CHAINS.items()}
    drops = []
    for layer in range(1, 7):
        true = series[f"b{layer}", "all steps true"] = s.one_shot(probe="per_layer", layer=layer)
        series[f"b{layer}", "other steps random"] = s.one_shot(probe="filtered", layer=layer)
        drops.append(true.query("risk <= 0.35")[:1])
    return series | ({("a", "a layer drops"): pd.concat(drops)} if any(map(len, drops)) else {})


def fig8(s):
    probes = {"per_layer": "true y", "y_zero": "y = 0", "y_random": "random y"}
    probes["filtered_control"] = "control: random s too"
    return by_d_and_k(s, "b") | {("a", probes[p]): s.curve(probe=p, layer=1) for p in probes}


def fig9(s):
    series = {}
    for layer, (filtered, alone) in {1: "ab", 2: "cd"}.items():
        series |= by_d_and_k(s, filtered, probe="per_layer", layer=layer)
        series |= by_d_and_k(s, alone, mode="icl", only_layer=layer)
    return series


def fig10(s):
    series = {("a", f"layers = {v}"): s.curve(size=f"{v}/2/16") for v in (1, 2, 3)}
    series |= {("b", f"heads = {v}"): s.curve(size=f"2/{v}/16") for v in (1, 2, 4)}
    return series | {("c", f"width = {v}"): s.curve(size=f"2/2/{v}") for v in (8, 16, 32)}


def fig11(s):
    series = by_layer(s, "ab")
    for name, label in {"relu_descent_centred": "gradient descent", "bayes": "Bayes limit"}.items():
        series["a", label] = s.curve(k=1, predictor=name, probe="per_layer", layer=1)
    for k in WIDE_K:
        fitted = s.curve(k=k, predictor="least_squares", probe="per_layer", layer=2)
        series["b", f"k = {k}, least sq."] = fitted
    return series


def assert_plots(path, expected):
    drawn = dict([*pd.read_csv(path).groupby(["panel", "series"])])
    assert drawn.keys() == expected.keys()
    for key, rows in expected.items():
        x = drawn[key]["x"] if "/" in str(rows["x"].iloc[0]) else drawn[key]["x"].astype(float)
        assert list(x) == pytest.approx(list(rows["x"])), key
        for column in ("risk", "low", "high"):
            assert list(drawn[key][column]) == pytest.approx(list(rows[column]), rel=1e-5), key


@pytest.fixture(scope="module")
def stored(smoke_paper):
    return Stored(smoke_paper)


@pytest.mark.parametrize("number", range(1, 12))
def test_each_figure_plots_the_stored_numbers_and_no_others(stored, number):
    path = stored.folder / f"figures/fig{number}-smoke"
    assert path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    assert_plots(path.with_suffix(".csv"), globals()[f"fig{number}"](stored))


@pytest.mark.parametrize("figure", [fig2, fig8, fig9])
def test_a_figure_narrowed_to_one_d_keeps_its_panels(cli, stored, tmp_path, figure):
    folder = shutil.copytree(stored.folder, tmp_path / "copy", ignore=lambda *_: ["figures"])
    ended = cli("run", figure.__name__, "--scale=smoke", "--set=task.d=3", f"--results={folder}")
    assert (ended.status, "does not fit" in ended.out) == (0, False)
    (path,) = folder.glob("figures/*.csv")
    assert_plots(path, {key: rows for key, rows in figure(stored).items() if "d = 6" not in key[1]})


def test_theorem_1_plots_the_stored_numbers_and_no_others(cli, tmp_path):
    assert cli("run", "theorem1", "--scale=smoke").status == 0
    s, evals = Stored(tmp_path / "results"), pd.read_parquet("results/evals")
    steps = {row.eval: json.loads(row.config)["descent_steps"] for row in evals.itertuples()}
    series = {}
    for d, k in [(4, 4), (8, 4), (4, 8)]:
        built, exact = (
            s.rows(d=d, k=k, predictor=name).assign(steps=lambda rows: rows["eval"].map(steps))
            for name in ("theorem1", "bayes")
        )
        series["a", f"d = {d}, k = {k}"] = points(built.query("n == 9"), "steps")
        series["b", f"d = {d}, k = {k}"] = points(built.query("steps == 4"), "n")
        series["b", f"Bayes, {d}, {k}"] = points(exact.query("steps == 4"), "n")
    assert_plots("results/figures/theorem1-smoke.csv", series)
