"""The words at a figure's foot: how its models were trained, and which of them it lacks."""

from collections.abc import Collection, Iterable

import pandas as pd

from cotsweep.models.trial import INTERNAL, Trial
from cotsweep.report.fields import without_seed
from cotsweep.report.plots.style import TUNED_NOTE
from cotsweep.report.selection import Selection

MAX_NAMES = 12
STARTS = {
    "tuned": TUNED_NOTE.strip(" ."),
    "no look-back": "Tuned start without look-back heads",
    "read-ins": "Tuned start for the read-ins and read-outs only",
    "gpt2": "No tuned start",
}


def _listed(names: Iterable[str]) -> str:
    unique = list(dict.fromkeys(names))
    more = f"; and {len(unique) - MAX_NAMES:,} more" if len(unique) > MAX_NAMES else ""
    return "; ".join(unique[:MAX_NAMES]) + more


def absent(run: Selection) -> str:
    """Names the trials that the figure leaves out, if any."""
    lacking, trials = set(run.missing()), run.request.trials
    missing = []
    for trial in trials:
        count = sum((trial["id"], evaluation) in lacking for evaluation in trial["evals"])
        if count and trial["id"] not in run.diverged:
            some = f" ({count} of its evaluations)" if count < len(trial["evals"]) else ""
            missing.append(trial["name"] + some)
    if {owner for owner, _ in lacking} - {trial["id"] for trial in trials}:
        missing.append("baselines")
    diverged = [trial["name"] for trial in trials if trial["id"] in run.diverged]
    groups = {"Missing": missing, "Diverged, and left out": diverged}
    return " ".join(f"{state}: {_listed(names)}." for state, names in groups.items() if names)


def _starts(run: Selection, models: pd.DataFrame) -> str:
    """Who got the tuned start, since it moves the risk more than most fields do."""
    entries = {trial["id"]: trial for trial in run.request.trials}
    labels = models["trial"].map(lambda trial: entries[trial].get("start", "tuned"))
    labels = labels.mask((labels == "tuned") & (models["model.lookback"] == 0), "no look-back")
    start = labels.where(models["model.init"] == "tuned", "gpt2")
    if start.nunique() == 1:
        return "" if start.iloc[0] == "gpt2" else f" {STARTS.get(start.iloc[0], start.iloc[0])}."
    text = " The models start differently."
    for kind, rows in models.groupby(start, sort=False):
        who = {without_seed(entries[trial]["name"]) for trial in rows["trial"]}
        if len(who) > 4:
            who = {*("backbone " + rows["backbone.kind"] + " with init = " + rows["model.init"])}
        text += f" {STARTS.get(kind, kind)}: {_listed(sorted(who))}."
    return text


def start_extras(tied: bool, copying: bool) -> str:
    """What else a tuned start builds in."""
    built_in = {"read-outs tied to read-ins": tied, "blocks that copy": copying}
    named = " and ".join(words for words, present in built_in.items() if present)
    return f" The start includes {named}." if named else ""


def spread_note(models: pd.DataFrame) -> str:
    """Says if the functions began as fewer, since CoT-I's and CoT-2's results depend on it."""
    curricula = {
        "train.grow_spread": "spreads the functions out from one fixed MLP",
        "train.grow_matrices": "brings in the pool's matrices one by one",
    }
    text = ""
    for key, action in curricula.items():
        if (used := models[key] > 0).any():
            who = "The models" if used.all() else "Some models"
            text += f" {who} get our own curriculum, which {action}."
    return text


def start_text(trial: Trial) -> str:
    """What one model's start builds in."""
    model = trial.model
    kind = "tuned" if model.lookback else "no look-back"
    if not trial.backbone.describe_module(model).keeps_start:
        kind = "read-ins"
    tuned = f" {STARTS[kind]}." if model.init == "tuned" else ""
    return tuned + start_extras(bool(model.tied), bool(model.copying))


def scale_text(run: Selection) -> str:
    return f"{run.request.stamp[0].upper()}{run.request.stamp[1:]}."


def listed_values(frame: pd.DataFrame, column: str) -> str:
    """A column's distinct words or whole numbers, in order."""
    values = sorted(frame[column].unique())
    return ", ".join(v if isinstance(v, str) else f"{v:,.0f}" for v in values)


def _prompts(run: Selection, drawn: Collection[str]) -> str:
    """How many prompts the curves are over. A history has its own, and usually fewer."""
    final = f"{listed_values(run.risks, 'eval.prompts')} prompts"
    if "history" not in drawn or run.history.empty:
        return final
    during = listed_values(run.history, "eval.prompts")
    if len(drawn) == 1:
        return f"{during} prompts"
    return f"{final} after training and {during} during it"


def caption(run: Selection, drawn: Collection[str] = ()) -> str:
    """The foot of a figure that is drawn from these tables, or else from the final risks."""
    if not run.has_curves:
        return scale_text(run)
    rows = run.risks.drop_duplicates(["trial", "eval", "predictor"])
    models = rows[rows["predictor"] == "model"]
    prompts, bands = _prompts(run, drawn), "bands: 95% over prompts"
    if models.empty:
        return f"{scale_text(run)} Nothing is trained; {prompts}; {bands}."
    if (seeds := models["seed"].nunique()) == 1:
        bands = f"one seed; {bands}"
    elif run.is_partial:
        bands = f"bands span up to {seeds} seeds, or with one are 95% over prompts"
    else:
        bands = f"bands span {seeds} seeds"
    optimizers = ", ".join(models["train.optimizer"].unique())
    training = f"{listed_values(models, 'train.steps')} steps of {optimizers}"
    chosen = f" Each cell has its search's best {', '.join(run.searched)}." if run.searched else ""
    starts = _starts(run, models) + start_extras(
        models["model.tied"].any(), models["model.copying"].any()
    )
    ours = spread_note(models)
    if INTERNAL in {*models["mode"]}:
        ours += " CoT-internal is our addition, not the paper's."
    return f"{scale_text(run)} {training}; {prompts}; {bands}.{chosen}{starts}{ours}"
