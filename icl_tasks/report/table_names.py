"""Names each table of a report, for its LaTeX file.

A paper reads a table by that name, so it comes from the titles and not from the table's place.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from icl_tasks.report.document import Fold, Part, ReportTable, Section
from icl_tasks.results.redaction import digest

_Titles = tuple[str, ...]
"""A section's anchor, the titles of the folds around a table, and the table's own."""

_LONGEST = 120
_LEFT_OUT = {"The numbers", "Other values of k"}


def with_named_tables(sections: Sequence[Section]) -> list[Section]:
    """Gives the same sections, in which every table has a `name` of its own."""
    alike = defaultdict(set)
    for titles, _ in tables_of(sections):
        alike[_slug(titles)].add(titles)
    seen: Counter[_Titles] = Counter()

    def name(titles: _Titles) -> str:
        slug = _slug(titles)
        lost_letters = any(c.isalnum() and not c.isascii() for c in "".join(titles))
        if lost_letters or len(slug) > _LONGEST or len(alike[slug]) > 1:
            slug = f"{slug[:_LONGEST]}-{digest(titles)[:6]}"
        seen[titles] += 1
        return f"{slug}-{seen[titles]}" if seen[titles] > 1 else slug

    def named(part: Part, above: _Titles) -> Part:
        if isinstance(part, Fold):
            return replace(part, parts=[named(p, (*above, part.title)) for p in part.parts])
        if isinstance(part, ReportTable):
            return replace(part, name=name((*above, part.title)))
        return part

    return [replace(s, parts=[named(part, (s.anchor,)) for part in s.parts]) for s in sections]


def tables_of(sections: Sequence[Section]) -> Iterator[tuple[_Titles, ReportTable]]:
    """Finds every table, however deep in folds, with the titles that lead to it."""
    for section in sections:
        yield from _tables(section.parts, (section.anchor,))


def _tables(parts: Sequence[Part], above: _Titles) -> Iterator[tuple[_Titles, ReportTable]]:
    for part in parts:
        if isinstance(part, Fold):
            yield from _tables(part.parts, (*above, part.title))
        elif isinstance(part, ReportTable):
            yield (*above, part.title), part


def _slug(titles: _Titles) -> str:
    text = " ".join(title for title in dict.fromkeys(titles) if title not in _LEFT_OUT)
    return "-".join(re.findall("[a-z0-9]+", text.lower().replace("k = ", "k")))
