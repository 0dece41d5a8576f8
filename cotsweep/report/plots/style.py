"""One look for every figure."""

from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import seaborn

# The paper's colours: blue, orange and green for the modes, and for ascending sizes.
COLORS = seaborn.color_palette("tab10").as_hex()
MODE_COLORS = {"cot_io": COLORS[0], "cot_i": COLORS[1], "icl": COLORS[2]}
DASHES = {"solid": "-", "dashed": "--", "dotted": ":", "dashdot": "-."}
PANEL_INCHES = (3.7, 3.0)
TUNED_NOTE = " Tuned start with look-back heads."  # in the caption of such a model
N_LABEL, RISK_LABEL = "in-context examples n", "risk"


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
