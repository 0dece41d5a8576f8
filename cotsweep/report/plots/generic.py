"""The figure of a sweep that names none: risk against n, split by whatever varies."""

import itertools
import string
import textwrap
from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from cotsweep.config.registry import built_in
from cotsweep.config.settings import EvalConfig
from cotsweep.report.fields import ECHOES, config_columns, effective, group_keys, varying, with_tied
from cotsweep.report.plots import draw as drawing
from cotsweep.report.plots.data import field_label, lines
from cotsweep.report.plots.style import COLORS, DASHES, mode_color
from cotsweep.report.selection import Selection, last_layer, pick
from cotsweep.sweep.names import MAX_FIELDS_NAMED, usual_values, value_text

MAX_PANELS, MAX_CURVES = 12, 20
TITLE_LETTERS = 48
TRUE_PROMPTS, USUAL = "true prompts", "the usual values"
REFERENCES = {"bayes": "Bayes limit", "ridge": "stepwise ridge"}
# They see only x and y, so they are drawn beside ICL. Their peaks do not set a panel's range.
DIRECT = ("direct_least_squares", "nearest_neighbours", "averaging")
BASELINE_LOOKS = list(itertools.product(["0.35", "0.65"], ["dashed", "dashdot", "solid"]))


def _groups(
    frame: pd.DataFrame, columns: list[str], usual: dict[str, object]
) -> list[tuple[str, pd.DataFrame]]:
    """The rows of each value of `columns`, with a label that leaves out the `usual` values."""

    def label(rows: pd.DataFrame) -> str:
        named = ((c, v) for c in columns for v in rows[c].head(1).dropna())
        text = ", ".join(field_label(c, v) for c, v in named if v != usual.get(c))
        return text or (USUAL if usual else "")

    if not columns:
        return [("", frame)]
    return [(label(rows), rows) for _, rows in frame.groupby(group_keys(frame, columns))]


def _questions(frame: pd.DataFrame) -> pd.Series:
    """What each row's evaluation does to the prompts, in words."""
    named, unsaid = {}, {*EvalConfig().identity, "code", *(e.split(".")[1] for e in ECHOES)}
    unsaid |= {name for name in ("probes", "stratified") if frame[f"eval.{name}"].nunique() == 1}
    for row in frame.drop_duplicates("eval").to_dict("records"):
        settings = EvalConfig(**{name: row[f"eval.{name}"] for name in EvalConfig.fields()})
        asked = [name for name in settings.identity if name not in unsaid]
        labels = [field_label(name, row[f"eval.{name}"]) for name in asked]
        labels += [f"tested with {k} = {value_text(v)}" for k, v in settings.task_changes.items()]
        labels = ["fresh functions" if label == "fresh = True" else label for label in labels]
        named[row["eval"]] = ", ".join(labels) or TRUE_PROMPTS
    return frame["eval"].map(named)


def _baselines(run: Selection, measured: pd.DataFrame, models: pd.DataFrame) -> pd.DataFrame:
    """The composed baselines on these models' prompts; none if the models differ in those."""
    owners = models["trial"].map({trial["id"]: trial["baselines"] for trial in run.request.trials})
    rows = measured[measured["trial"].isin(owners) & measured["eval"].isin(models["eval"])]
    if "icl" not in {*models["mode"]}:
        rows = rows[~rows["predictor"].isin(DIRECT)]
    one_layer = models.get("task.only_layer", pd.Series()).any()
    if one_layer or owners.nunique() > 1 or models["eval"].nunique() > 1:
        rows = rows.head(0)
    return last_layer(rows[rows["probe"] == "composed"])


def _own(baselines: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Those that a task brings with it, beside the references."""
    is_built_in = baselines["task.kind"].isin(list(built_in()["task"]))
    hidden = is_built_in & baselines["predictor"].isin(["least_squares", "theorem1"])
    rows = baselines[~hidden & ~baselines["predictor"].isin(REFERENCES.keys())]
    return list(rows.groupby("predictor"))


def _own_probes(measured: pd.DataFrame, curve: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """The rows on y of the user's probes, for the models of a curve."""
    rows = measured[~measured["probe"].isin(list(built_in()["probe"]))]
    return list(rows.merge(curve[["trial", "eval", "layer"]].drop_duplicates()).groupby("probe"))


def _panel(
    letter: str,
    run: Selection,
    measured: pd.DataFrame,
    panel: pd.DataFrame,
    within: list[str],
    usual: dict[str, object],
) -> Iterator[pd.DataFrame]:
    """A panel's series: its baselines, and a curve for each value of the fields `within`."""
    curves = _groups(panel, within, usual)
    trained = (panel["predictor"] == "model").all()
    shared = _baselines(run, measured, panel if trained else panel.head(0))
    for predictor, label in REFERENCES.items():  # the Bayes limit, or else ridge regression
        if not (rows := shared[shared["predictor"] == predictor]).empty:
            yield lines(letter, rows, label, dash="dotted")
            break
    for (predictor, rows), (color, dash) in zip(_own(shared), itertools.cycle(BASELINE_LOOKS)):
        yield lines(letter, rows, predictor, color=color, dash=dash)
    by_mode = within[:1] in ([], ["mode"]) and len(curves) == panel["mode"].nunique()
    by_mode = by_mode and trained
    looks = itertools.cycle(itertools.product(list(DASHES)[:2], COLORS))
    for (label, rows), (dash, color) in zip(curves, looks, strict=False):
        mode = rows["mode"].iloc[0]
        label, color = label or field_label("mode", mode), mode_color(mode) if by_mode else color
        yield lines(letter, rows, label, color=color, dash=dash)
        probes = zip(_own_probes(measured, rows), itertools.cycle(["dashed", "dashdot", "dotted"]))
        for (probe, probed), style in probes:
            yield lines(letter, probed, f"{label}, {probe}", color=color, dash=style)
        if trained and shared.empty:  # each curve may have a task, and so baselines, of its own
            baselines = _baselines(run, measured, rows)
            baselines = baselines[~baselines["predictor"].isin(DIRECT)]  # too many to tell apart
            own = zip(_own(baselines), itertools.cycle(["dashdot", "dotted"]))
            for (predictor, baseline), style in own:
                yield lines(letter, baseline, f"{predictor}, {label}", color=color, dash=style)


def _goes_with_task(configs: pd.DataFrame, column: str) -> bool:
    tasks = group_keys(configs, (c for c in config_columns(configs) if c.startswith("task.")))
    values = pd.Series(group_keys(configs, [column])[0])
    return bool(values.nunique() > 1 and values.groupby(tasks).nunique().max() == 1)


def _columns(run: Selection, configs: pd.DataFrame) -> list[str]:
    """The fields that tell curves apart, the mode first."""
    plain = {f"eval.{name}" for name in EvalConfig().identity}
    found = [c for c in varying(configs) if not c.startswith("eval.") or c in plain]
    if run.is_partial:  # a field may vary only among those absent
        named = {word.split("=")[0] for t in run.request.trials for word in t["name"].split()}
        fields = (c for c in config_columns(configs) if not c.startswith("eval."))
        found += [c for c in fields if c.partition(".")[2] in named and c not in found]
    found = [c for c in found if c not in {"mode", *with_tied(run.searched)}]
    if len(found) > MAX_FIELDS_NAMED:  # training that only goes with the task would crowd the title
        found = [c for c in found if not (c.startswith("train.") and _goes_with_task(configs, c))]
    modes = ["mode"] if configs["mode"].nunique() > 1 else []
    questions = ["question"] if {*configs["question"]} != {TRUE_PROMPTS} else []
    return [*modes, *found, *questions]


def _curves(run: Selection, measured: pd.DataFrame) -> pd.DataFrame:
    """The rows that get a colour: the models', or in a sweep without any the baselines'."""
    composed = last_layer(measured[measured["probe"] == "composed"])
    if run.request.models:
        rows = composed[composed["predictor"] == "model"]
    else:
        rows = composed.assign(mode=composed["predictor"])
    return effective(rows.assign(question=_questions(rows))) if len(rows) else rows


def _letters() -> Iterator[str]:
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_lowercase, repeat=length))


def data(run: Selection) -> pd.DataFrame:
    """The risk's panels, and then the same again for each metric."""
    models = pick(_curves(run, run.risks), probe="composed")
    configs = models.drop_duplicates(["trial", "eval", "predictor"])
    columns = _columns(run, configs)
    # Colour goes to the mode or the first field, and a panel to each value of the rest.
    within = [column for column in columns[:1] if column != "question"]
    across = columns[len(within) :]
    commonest = usual_values({c: configs[c].tolist() for c in columns if "." in c})
    usual = {column: value for column, value in commonest.items() if not pd.isna(value)}
    while len(_groups(configs, across, usual)) > MAX_PANELS:
        within.append(across.pop())
    parts, letters = [], _letters()
    # Titles a panel in whose models the panels' fields have no effect.
    unused = ", ".join(f"no {column.rpartition('.')[2]}" for column in across)
    for metric in [None, *run.metrics]:
        measured = run.metric(metric) if metric else run.risks
        rows = _curves(run, measured) if metric else models
        named = {"metric": metric or "risk"} if run.metrics else {}
        for title, panel in _groups(rows, across, usual) if len(rows) else ():
            series = _panel(next(letters), run, measured, panel, within, usual)
            parts += [part.assign(title=title or unused, **named) for part in series]
    return pd.concat(parts)


def draw(data: pd.DataFrame) -> Figure:
    """Where a panel has too many curves to tell apart, it shows those of the lowest mean risk."""
    means = data.groupby(["panel", "series"])["risk"].mean()
    best = means.groupby("panel").rank(method="first") <= MAX_CURVES
    shown = data[pd.MultiIndex.from_frame(data[["panel", "series"]]).isin(best[best].index)]
    shown = shown.reset_index(drop=True)
    cut = "" if best.all() else f" (the best {MAX_CURVES} curves of a panel; the CSV has all)"
    columns = 2 if shown["panel"].nunique() == 4 else 3
    metrics = shown.get("metric", pd.Series("risk", shown.index))
    figure, axes = drawing.panels(shown, f"Composed {', '.join(metrics.unique())}{cut}", columns)
    for panel, title in shown.groupby("panel")["title"].first().items():
        metric = metrics[shown["panel"] == panel].iloc[0]
        drawing.curves(axes[panel], shown, panel, title, ylabel=metric)
        highest = shown["high"][(metrics == metric) & ~shown["series"].isin(DIRECT)].max()
        if highest > 0:  # one scale, so that panels compare
            axes[panel].set_ylim(top=1.05 * highest)
        wrapped = textwrap.fill(axes[panel].get_title("left"), TITLE_LETTERS)
        axes[panel].set_title(wrapped, loc="left", size=9 if len(title) > 30 else None)
    return figure
