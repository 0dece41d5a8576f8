"""Writes the frame of `report.tables` as text, Markdown, LaTeX, CSV or JSON."""

import json
import math
import re
from collections.abc import Callable, Sequence

import pandas as pd

LATEX_SIGNS = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's end, a bare one would open an optional argument
    "*": "{*}",
    "±": r"$\pm$",
}


def _risk(row: pd.Series, name: str, sign: str = "") -> str:
    """With enough digits to show the interval."""
    if pd.isna(value := row.get(name)):
        return ""
    margin = row[f"{name}_high"] - value
    size = max(abs(value), margin)
    if size >= 1e4 or 0 < size < 1e-3:
        return f"{value:{sign}.2e} ± {margin:.1e}"
    digits = min(6, max(3, -math.floor(math.log10(margin)))) if margin else 3
    return f"{value:{sign}.{digits}f} ± {margin:.{digits}f}"


def _needed(row: pd.Series) -> str:
    value, low, high = (row[f"examples_needed{end}"] for end in ("", "_low", "_high"))
    if pd.isna(value):
        return ""
    if math.isinf(value):
        some = 0 < row["not_reached"] < row["seeds"]
        return f"not reached by {row['not_reached']} of {row['seeds']}" if some else "not reached"
    if row["interval_over"] == "seeds":
        return f"{value:.1f} ± {high - value:.1f}"
    upper = f"over {row['N']:.0f}" if math.isinf(high) else f"{high:.0f}"
    return f"{value:.0f} ({low:.0f} to {upper})"


def _seeds(row: pd.Series) -> str:
    lost = [f"{row[state]} {state}" for state in ("diverged", "missing") if row[state]]
    return f"{row['seeds']} ({', '.join(lost)})" if lost else str(row["seeds"])


def _pairing(row: pd.Series) -> str:
    if pd.isna(row["unpaired"]):
        return ""
    fewer = (
        f" (shared seeds: {row['paired_seeds']:.0f})" if row["paired_seeds"] < row["seeds"] else ""
    )
    return f"({row['unpaired']})" if row["unpaired"] else row["reference"] + fewer


def cells(frame: pd.DataFrame) -> list[list[str]]:
    """The header, then each row, as people read them."""
    rows = [row for _, row in frame.iterrows()]
    lengths = frame["N"].dropna().unique()
    labels = [name for name in ("sweep", "scale", "set") if frame[name].nunique() > 1]
    columns = {name: list(frame[name]) for name in (*labels, "config")}
    columns["seeds"] = [_seeds(row) for row in rows]
    if len(lengths) > 1:
        columns["N"] = ["" if pd.isna(n) else f"{n:.0f}" for n in frame["N"]]
    last = f"{lengths[0]:.0f}" if len(lengths) == 1 else "N"
    titles = {
        name: name.replace("_N", f"_{last}").replace("_", " ")
        for name in frame
        if re.fullmatch(r"mean_.+|.+_at_(N|\d+)", name) and f"{name}_low" in frame
        if not name.endswith("_diff") and not (last == "0" and name.startswith("mean_"))
    }
    columns |= {title: [_risk(row, name) for row in rows] for name, title in titles.items()}
    if last != "0":  # or there are no examples to count
        columns["examples needed"] = [_needed(row) for row in rows]
    if "reference" in frame:
        columns["against"] = [_pairing(row) for row in rows]
        for name, title in titles.items():
            columns[f"diff. in {title}"] = [_risk(row, f"{name}_diff", "+") for row in rows]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def notes(frame: pd.DataFrame) -> list[str]:
    """What a reader must know about the numbers."""
    kinds = {*frame["interval_over"], *frame.get("diff_interval_over", [])}
    bases = {"seeds": "over seeds", "prompts": "over blocks of prompts where there is one seed"}
    said = []
    if over := ", and ".join(words for kind, words in bases.items() if kind in kinds):
        said.append(f"Intervals are 95% Student-t, {over}.")
    if over and frame["N"].max() > 0:
        said.append(
            "Mean risk is over n = 1 to N. Examples needed is the first n with a risk of "
            f"{frame['solved'].iloc[0]:g} or less."
        )
    if "reference" in frame:
        said.append("A difference is the row minus its reference, paired by seed and prompts.")
    if frame["diverged"].any() or frame["missing"].any():
        said.append("Diverged and missing seeds are left out of the numbers.")
    if (frame["scale"] == "smoke").any():
        said.append("Smoke scale is a test run: its numbers mean nothing.")
    return said


def _aligned(table: Sequence[Sequence[str]], between: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [between.join(map(str.ljust, row, widths)) for row in table]


def text(frame: pd.DataFrame) -> str:
    return "\n".join([*map(str.rstrip, _aligned(cells(frame), "  ")), *notes(frame)])


def markdown(frame: pd.DataFrame) -> str:
    header, *body = (
        [re.sub(r"([\\|*`<\[$~]|\b_|_\b)", r"\\\1", c) for c in r] for r in cells(frame)
    )
    lines = _aligned([header, ["---"] * len(header), *body], " | ")
    return "\n".join([*(f"| {line} |" for line in lines), "", *notes(frame)])


def latex(frame: pd.DataFrame) -> str:
    """A `tabular` for booktabs, with the notes as comments for its caption."""

    def escaped(cell: str) -> str:
        return re.sub(r"^-(?=\d)", "$-$", cell.translate(str.maketrans(LATEX_SIGNS)))

    table = [[escaped(cell) for cell in row] for row in cells(frame)]
    header, *body = (line + r" \\" for line in _aligned(table, " & "))
    columns = "".join("r" if re.search(r"mean | at |needed", name) else "l" for name in table[0])
    opening = [r"% Needs \usepackage{booktabs}.", *(f"% {note}" for note in notes(frame))]
    rules = [r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
    return "\n".join([*opening, rf"\begin{{tabular}}{{{columns}}}", *rules, r"\end{tabular}"])


def csv(frame: pd.DataFrame) -> str:
    return str(frame.to_csv(index=False, lineterminator="\n")).removesuffix("\n")


def as_json(frame: pd.DataFrame) -> str:
    """JSON has no infinity: examples needed is then null, and `not_reached` is above 0."""
    rows = [
        {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()}
        for row in frame.to_dict("records")
    ]
    return json.dumps(rows, allow_nan=False)


FORMATS: dict[str, Callable[[pd.DataFrame], str]] = {
    "text": text,
    "markdown": markdown,
    "latex": latex,
    "csv": csv,
    "json": as_json,
}
