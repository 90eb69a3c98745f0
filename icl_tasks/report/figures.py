"""Saves a figure for a paper, in PDF and SVG, with the same bytes on every run."""

import io
import warnings
from collections.abc import Callable

import matplotlib.style
from matplotlib.figure import Figure

CREATOR = "icl-eval report"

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
