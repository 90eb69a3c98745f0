"""Gives figures their common style, and saves them as PDF and SVG, always with the same bytes."""

import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.figure import Figure

CREATOR = "icl-eval report"

WIDTH, LINE = 6.75, 0.115
"""The width of a paper's text, and the height of a line of a label, in inches."""
INK = "#222222"
CHANCE_LINE: Mapping[str, Any] = {"color": INK, "linewidth": 0.7, "linestyle": (0, (4, 2))}

_LEGEND_CHARACTERS = 105
_METADATA = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
_STYLE = {
    "font.size": 7,
    "axes.titlesize": 7.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": CREATOR,
    "text.parse_math": False,
}


def legend_rows(handles: Sequence[Artist]) -> int:
    longest = max((len(str(handle.get_label())) for handle in handles), default=1)
    return math.ceil(len(handles) / min(5, max(_LEGEND_CHARACTERS // longest, 1)))


def write_footnote(figure: Figure, text: str) -> None:
    figure.text(0.01, 0.04 / figure.get_figheight(), text, va="bottom", fontsize=6, color="#555555")


def creator_of(name: str) -> str:
    """Signs a figure with its name, by which a later report tells it from a renamed copy."""
    return f"{CREATOR} [{name}]"


def figure_files(name: str, draw: Callable[[], Figure]) -> dict[str, bytes]:
    files = {}
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the SVG file still has the text
        figure, signed = draw(), {"Creator": creator_of(name)}
        for suffix, undated in _METADATA.items():
            content = io.BytesIO()
            figure.savefig(content, format=suffix, metadata={**signed, **undated})
            files[f"figures/{name}.{suffix}"] = content.getvalue()
    return files
