"""One look for every figure."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
import seaborn
from matplotlib.colors import LinearSegmentedColormap, to_hex

COLORS = seaborn.color_palette("tab10").as_hex()
# The paper's blue, orange and green for its three modes.
MODE_COLORS = {
    **{"cot_io": COLORS[0], "cot_i": COLORS[1], "icl": COLORS[2], "cot_internal": COLORS[5]},
    **{"cot_2": COLORS[3], "cot_3": COLORS[4]},
}
K_SHADES = [(0, "#e9a93c"), (0.25, "#d9486a"), (0.5, "#7d35b0"), (1, "#0b6660")]
DASHES = {"solid": "-", "dashed": "--", "dotted": ":", "dashdot": "-."}
PANEL_INCHES = (3.7, 3.0)
TUNED_NOTE = " Tuned start with look-back heads."  # in the caption of such a model
N_LABEL, RISK_LABEL = "in-context examples n", "risk"


def mode_color(mode: str) -> str:
    """The same in every figure. CoT-X of a greater X takes one of the remaining colours."""
    spare = COLORS[len(MODE_COLORS) :]
    return MODE_COLORS.get(mode) or spare[sum(mode.encode()) % len(spare)]


def ramp(count: int) -> list[str]:
    """Light to dark, for ascending values such as k. No mode has one of these colours."""
    shades = seaborn.blend_palette(["#e9a93c", "#c2386c", "#2b1a5e"], max(2, count)).as_hex()
    return list(shades[-count:])


def width_colors(ks: Sequence[int]) -> list[str]:
    """For ascending k, by its ratio to the first, so that one k looks alike in every figure."""
    doublings = np.log2(np.divide(ks, ks[0]))
    if (np.diff(doublings) < 1).any():
        return ramp(len(ks))
    shades = LinearSegmentedColormap.from_list("k", K_SHADES)
    return [to_hex(shades(place)) for place in doublings / max(4, doublings[-1])]


@contextmanager
def themed() -> Iterator[None]:
    settings = {
        **seaborn.axes_style("whitegrid"),
        **seaborn.plotting_context("paper", font_scale=1.1),
        "font.sans-serif": ["DejaVu Sans"],
        "grid.color": "0.92",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "text.parse_math": False,  # names are text, whatever signs they hold
        "pdf.fonttype": 42,
    }
    with matplotlib.rc_context(settings):
        yield
