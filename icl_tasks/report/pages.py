"""Fills in the templates of `index.html` and `report.md`."""

import base64
import re
from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from icl_tasks.report import document, sections
from icl_tasks.report.caveats import CAVEATS, caveat_labels
from icl_tasks.report.document import Section
from icl_tasks.report.experiments import ceiling, legend_of
from icl_tasks.report.figures import CREATOR
from icl_tasks.report.findings import Findings
from icl_tasks.report.names import name_pieces

# An underscore inside a word is not markup, and task names are full of them. GitHub makes links of
# bare addresses and mentions of @names.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.")


def as_html(findings: Findings, laid_out: Sequence[Section], figures: Mapping[str, bytes]) -> str:
    environment = _environment(autoescape=True)
    environment.filters["encoded"] = lambda file: base64.b64encode(figures[file]).decode()
    return _render(environment, "index.html.j2", findings, laid_out)


def as_markdown(findings: Findings, laid_out: Sequence[Section]) -> str:
    environment = _environment(autoescape=False)
    environment.filters["text"] = lambda text: _MARKUP.sub(r"\\\g<0>", text)
    page = _render(environment, "report.md.j2", findings, laid_out)
    return re.sub(r"\n{3,}", "\n\n", page).strip() + "\n"


def _environment(*, autoescape: bool) -> Environment:
    environment = Environment(
        loader=PackageLoader("icl_tasks.report"),
        autoescape=autoescape,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"points": document.points, "bounds": document.bounds, "at": _percent}
    environment.tests["a"] = lambda part, kind: type(part).__name__ == kind
    return environment


def _render(
    environment: Environment, template: str, findings: Findings, laid_out: Sequence[Section]
) -> str:
    titles = (sections.overview, sections.panel_notes, sections.panel_title)
    functions = (*titles, caveat_labels, ceiling, legend_of, name_pieces)
    environment.globals |= {function.__name__: function for function in functions}
    environment.globals |= {"CREATOR": CREATOR, "CAVEATS": CAVEATS}
    return environment.get_template(template).render(findings=findings, sections=laid_out)


def _percent(value: float, extent: tuple[float, float]) -> str:
    """Says where `value` lies in `extent`, for CSS."""
    low, high = extent
    return f"{100 * min(max((value - low) / (high - low), 0), 1):.1f}%"
