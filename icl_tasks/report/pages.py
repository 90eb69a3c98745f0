"""Fills in the templates of `index.html` and `report.md`."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.ticker import MaxNLocator

from icl_tasks.analysis.caveats import CAVEATS, meanings
from icl_tasks.analysis.labels import code_span
from icl_tasks.report.document import CREATOR, Definitions, Section, Table, signature
from icl_tasks.report.figure import Figure

# An underscore inside a word is not markup, and task names are full of them. GitHub makes links of
# bare addresses and mentions of @names.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.")


def as_html(overview: str, sections: Sequence[Section], figures: Mapping[str, bytes]) -> str:
    filters = {"encoded": lambda file: base64.b64encode(figures[file]).decode()}
    return _render("index.html.j2", overview, sections, **filters, at=_place, extent=_ticks)


def as_excerpt(section: Section) -> str:
    """Gives a section as Markdown that needs no other file: no figures, and caveats explained."""
    parts = [part for part in section.parts if not isinstance(part, Figure)]
    marks = {key for t in parts if isinstance(t, Table) for c in t.cells for key in c.caveats}
    page = as_markdown("", [replace(section, parts=[*parts, Definitions(meanings(marks))])])
    return f"<!-- Written by {signature(section.anchor)} -->\n{page[page.index('## ') :]}"


def as_markdown(overview: str, sections: Sequence[Section]) -> str:
    filters = {"text": lambda text: _MARKUP.sub(r"\\\g<0>", text), "code": code_span}
    page = _render("report.md.j2", overview, sections, **filters)
    return re.sub(r"\n{3,}", "\n\n", page).strip() + "\n"


def _render(template: str, overview: str, sections: Sequence[Section], **filters: Any) -> str:
    environment = Environment(
        loader=PackageLoader("icl_tasks.report"),
        autoescape=".html" in template,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= filters
    environment.tests["a"] = lambda part, kind: type(part).__name__ == kind
    environment.globals |= {"CREATOR": CREATOR, "CAVEATS": CAVEATS}
    return environment.get_template(template).render(overview=overview, sections=sections)


def _ticks(table: Table) -> list[float]:
    """Gives an axis that spans a table's drawn intervals and its reference, if it draws any."""
    values = [row[table.drawn].value for row in table.rows] if table.drawn is not None else []
    if not (ends := [end for value in values if value for end in vars(value).values()]):
        return []
    known = [end for end in (*ends, table.reference) if end is not None]
    locator = MaxNLocator(4, steps=[1, 2, 5, 10])
    return [*locator.tick_values(min(known) - 0.001, max(known) + 0.001)]


def _place(value: float, ticks: Sequence[float]) -> str:
    """Says where `value` lies on an axis, for CSS."""
    return f"{100 * (value - ticks[0]) / (ticks[-1] - ticks[0]):.1f}%"
