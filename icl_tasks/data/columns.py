"""Decides which columns of a user's table hold the text, the label and the options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from icl_tasks.data.header import Expected, Hint
from icl_tasks.data.table import Table, column_key
from icl_tasks.errors import IclError

# For each role, the names that settle it, then the names that suggest it.
_NAMES = {
    "text": (
        {"text", "input"},
        {"sentence", "question", "review", "content", "message", "prompt", "body", "comment"},
    ),
    "label": (
        {"label", "output"},
        {"labels", "class", "category", "target", "answer", "answerkey", "sentiment", "intent"},
    ),
    "options": ({"options", "choices"},),
}
_ROW_NUMBERS = {"", "id", "idx", "index", "unnamed:_0", "_index_level_0_"}


@dataclass(frozen=True)
class ColumnNames:
    """The columns that the user named, if any."""

    text: str | None = None
    label: str | None = None
    options: str | None = None

    def header_keys(self) -> Expected:
        """What a header row is recognised by."""
        given = {column_key(name) for name in (self.text, self.label, self.options) if name}
        return (
            dict.fromkeys(_NAMES["text"][1], Hint.LIKELY)
            | dict.fromkeys(_NAMES["label"][1], Hint.LIKELY_LABEL)
            | dict.fromkeys(given.union(*(tiers[0] for tiers in _NAMES.values())), Hint.SURE)
        )


@dataclass(frozen=True)
class Columns:
    """The place in a table of the column for each role."""

    text: int
    label: int
    options: int | None
    unused: Sequence[str]
    """Columns that a guess passed over."""

    def names(self, table: Table) -> dict[str, str]:
        """The name of the column for each role."""
        places = {role: getattr(self, role) for role in _NAMES}
        return {role: table.names[place] for role, place in places.items() if place is not None}


def find_columns(table: Table, named: ColumnNames) -> Columns:
    given = {role: name for role in _NAMES if (name := getattr(named, role))}
    found = {role: _by_name(table, role, name) for role, name in given.items()}
    if len(set(found.values())) < len(found):
        raise IclError(f"One column of {table.source} is named twice in {given}. Name each once.")
    free = [i for i, name in enumerate(table.names) if column_key(name) not in _ROW_NUMBERS]
    for role in (role for role in _NAMES if role not in given):
        place = _by_usual_name(table, role, [i for i in free if i not in found.values()])
        if place is not None:
            found[role] = place
    left = [i for i in free if i not in found.values()]
    missing = [role for role in ("text", "label") if role not in found]
    if len(missing) == len(left) == 1:
        found[missing.pop()] = left.pop()
    if missing:
        raise _unclear(table, missing[0], "no column has a usual name for it")
    unused = [] if {"text", "label"} <= given.keys() else [table.names[i] for i in left]
    return Columns(found["text"], found["label"], found.get("options"), unused)


def find_columns_like(table: Table, named: ColumnNames, pool_names: Mapping[str, str]) -> Columns:
    """An evaluation table's columns: those of the pool where it has them, else a guess."""
    keys = set(map(column_key, table.names))
    shared = {role: name for role, name in pool_names.items() if column_key(name) in keys}
    return find_columns(table, replace(named, **shared))


def _by_name(table: Table, role: str, name: str) -> int:
    exact = [i for i, own in enumerate(table.names) if own == name]
    alike = [i for i, own in enumerate(table.names) if column_key(own) == column_key(name)]
    places = exact or alike
    if len(places) != 1:
        raise _unclear(table, role, f"{len(places) or 'no'} columns are called {name!r}")
    return places[0]


def _by_usual_name(table: Table, role: str, free: Sequence[int]) -> int | None:
    for names in _NAMES[role]:
        places = [i for i in free if column_key(table.names[i]) in names]
        if len(places) > 1:
            rivals = " or ".join(repr(table.names[i]) for i in places)
            raise _unclear(table, role, f"it could be {rivals}")
        if places:
            return places[0]
    return None


def _unclear(table: Table, role: str, cause: str) -> IclError:
    names = [name[:40] for name in table.names]
    return IclError(
        f"Which column of {table.source} holds the {role}? The header is {names}, and {cause}. "
        f"Name one with icl_{role}_column, and give each column its own name in a header row."
    )
