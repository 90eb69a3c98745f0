"""Decides which columns of a user's table hold the text, the label and the options."""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from icl_tasks.data.chats import chat_column, without_chats
from icl_tasks.data.header import Expected, Hint
from icl_tasks.data.options import lettered_columns
from icl_tasks.data.table import MAX_COLUMNS, ROW_NUMBER_KEYS, Table, column_key
from icl_tasks.errors import IclError

_log = logging.getLogger(__name__)

# For each role, the names that settle it, then those that suggest it, then any last resort.
_NAMES = {
    "text": (
        {"text", "input"},
        {"sentence", "question", "review", "content", "message", "prompt", "body", "comment"},
    ),
    "label": (
        {"label", "output"},
        {"labels", "class", "category", "target", "answer", "answerkey", "sentiment", "intent"},
        {"answers"},
    ),
    "options": ({"options", "choices"},),
}
_PLACES = {str(place + 1): place for place in range(MAX_COLUMNS)}
_EMPTY: tuple[object, ...] = (None, "", [])

Named = Mapping[str, Sequence[str]]
"""The columns that the user gave for some roles, each by its name or its number from 1."""


def header_keys(named: Named) -> Expected:
    """What a header row is recognised by. A column's number could be any row's id or label."""
    given = {column_key(name) for names in named.values() for name in names}
    sure = (given - _PLACES.keys()).union(*(tiers[0] for tiers in _NAMES.values()))
    return (
        dict.fromkeys(_NAMES["text"][1], Hint.LIKELY)
        | dict.fromkeys(_NAMES["label"][1], Hint.LIKELY_LABEL)
        | dict.fromkeys(sure, Hint.SURE)
    )


class Columns(NamedTuple):
    """A table, and the places of its columns for each role."""

    table: Table
    text: Sequence[int]
    label: int
    options: Sequence[int]
    """One column of lists, or one for each option. MetaICL's column may be empty, and is none."""
    unused: Sequence[str]
    """Columns that a guess passed over."""
    rationale: Sequence[int]
    """The column that has the steps of a worked solution, if the user named one."""


def choose_columns(tables: Sequence[Table], named: Named, *, by_letter: bool) -> list[Columns]:
    """The columns of the pool's table, and those of the evaluation set's if there is one.

    With `by_letter`, columns that bear the labels' letters are the options.
    """
    chats = [_chat_to_read(table, named) for table in tables]
    tables = without_chats(tables, chats)
    given = [
        named if chat is None else {"text": [table.names[chat]], **named}
        for table, chat in zip(tables, chats, strict=True)
    ]
    pool, names = _choose(tables[0], given[0], by_letter), tables[0].names
    if len(tables) == 1:
        return [pool]
    # The evaluation set's are the pool's where it has them, and else a guess. Columns of options
    # that were guessed are guessed again, since it may have one more.
    keys = {column_key(n) for n in tables[1].names if n and tables[1].names.count(n) == 1}
    places = {"text": pool.text, "label": [pool.label], "rationale": pool.rationale}
    places["options"] = pool.options if len(pool.options) == 1 or "options" in named else []
    of_pool = {role: [names[place] for place in places[role]] for role in places if places[role]}
    shared = {role: used for role, used in of_pool.items() if keys >= set(map(column_key, used))}
    return [pool, _choose(tables[1], {**given[1], **shared}, by_letter)]


def _chat_to_read(table: Table, named: Named) -> int | None:
    """The place of a column of chats, unless other columns give the text and the label."""
    if (chat := chat_column(table)) is None:
        return None
    if "text" in named:
        return chat if chat in [_place(table, "text", name) for name in named["text"]] else None
    others = {column_key(name) for place, name in enumerate(table.names) if place != chat}
    has = {role: role in named or any(map(others.intersection, _NAMES[role])) for role in _NAMES}
    return None if has["text"] and has["label"] else chat


def columns_record(chosen: Sequence[Columns]) -> dict[str, list[str]]:
    """The names of the columns in use, for the results. Warns of what a guess passed over."""
    record: dict[str, list[str]] = {}
    for field, columns in zip(("dataset_columns", "evaluation_columns"), chosen, strict=False):
        *texts, label = used = [columns.table.names[p] for p in (*columns.text, columns.label)]
        if [*map(column_key, used)] == [*map(column_key, record.get("dataset_columns", ()))]:
            break
        record[field] = used
        if columns.unused:
            _log.warning(
                f"{columns.table.source}: the text is column {' and '.join(map(repr, texts))} and "
                f"the label is {label!r}; {columns.unused} go unused. icl_text_column and "
                "icl_label_column choose others, and a list puts several in the text: "
                f"{_list_setting([*texts, columns.unused[0]])}. If they hold options, name "
                "them with icl_options_column."
            )
    return record


def _choose(table: Table, given: Named, by_letter: bool) -> Columns:
    chosen = {role: [_place(table, role, name) for name in names] for role, names in given.items()}
    taken = [place for places in chosen.values() for place in places]
    if len(set(taken)) < len(taken):
        raise IclError(
            f"One column of {table.source} is named twice in the icl_*_column settings. Name each "
            f"once.{_about_the_header(table)}"
        )
    left = [i for i, name in enumerate(table.names) if column_key(name) not in ROW_NUMBER_KEYS]
    left = [i for i in left if i not in taken]
    for role in (role for role in _NAMES if role not in given):
        if (place := _by_usual_name(table, role, left)) is not None:
            chosen[role] = [place]
            left.remove(place)
    if by_letter and "options" not in chosen:
        chosen["options"] = lettered_columns(table, left, chosen.get("label", left))
        left = [i for i in left if i not in chosen["options"]]
    missing = [role for role in ("text", "label") if role not in chosen]
    if len(missing) == len(left) == 1:
        chosen[missing.pop()] = [left.pop()]
    if missing:
        parts = left if missing == ["text"] else ()
        raise _unclear(table, missing[0], "no column has a usual name for it", parts)
    if table.header_row and any(_is_number(table, n) for names in given.values() for n in names):
        _check_header_is_no_example(table, chosen["label"][0], header_keys(given))
    unused = [] if {"text", "label"} <= given.keys() else [table.names[i] for i in left]
    options = chosen.get("options", [])
    if all(cell in _EMPTY for place in options for cell in table.columns[place]):
        options = []
    return Columns(
        table, chosen["text"], chosen["label"][0], options, unused, chosen.get("rationale", [])
    )


def _place(table: Table, role: str, name: str) -> int:
    if _is_number(table, name):
        if _PLACES[name] >= len(table.names):
            raise _unclear(table, role, f"there is no column {name}")
        return _PLACES[name]
    exact = [i for i, header in enumerate(table.names) if header == name]
    alike = [i for i, header in enumerate(table.names) if column_key(header) == column_key(name)]
    places = exact or alike
    if len(places) != 1:
        raise _unclear(table, role, f"{len(places) or 'no'} columns are called {name!r}")
    return places[0]


def _is_number(table: Table, name: str) -> bool:
    """Whether a column is given by its number. A column that is called so comes first."""
    return name in _PLACES and name not in map(column_key, table.names)


def _by_usual_name(table: Table, role: str, free: Sequence[int]) -> int | None:
    for names in _NAMES[role]:
        places = [i for i in free if column_key(table.names[i]) in names]
        if len(places) > 1:
            rivals = " or ".join(repr(table.names[i]) for i in places)
            raise _unclear(table, role, f"it could be {rivals}", places)
        if places:
            return places[0]
    return None


def _check_header_is_no_example(table: Table, label: int, expected: Expected) -> None:
    """Numbers fit any row, so a file with no header would lose its first example unnoticed."""
    if sum(column_key(name) in expected for name in table.names) > 1:
        return
    name, where = table.names[label], f"{table.source}, row {table.header_row},"
    if any(cell and cell.strip() == name for cell in table.columns[label]):
        raise IclError(
            f"{where} is read as the header, but has the label {name[:40]!r} as other rows do. "
            "If it is an example, set icl_header=false. If not, give the columns by name."
        )
    if column_key(name) not in expected:
        _log.warning("%s is read as the header. If it is an example, set icl_header=false.", where)


def _unclear(table: Table, role: str, cause: str, parts: Sequence[int] = ()) -> IclError:
    """The error for a role with no clear column. `parts` are columns that may all be the text."""
    fix = f"Give a name, or a number from 1, as icl_{role}_column."
    if role == "text":
        names = [table.names[place] for place in parts] if len(parts) > 1 else ["first", "second"]
        fix += f" If the input has several parts, list them all: {_list_setting(names)}."
    return IclError(
        f"Which column of {table.source} holds the {role}? The columns are "
        f"{[name[:40] for name in table.names]}, and {cause}. {fix}{_about_the_header(table)}"
    )


def _about_the_header(table: Table) -> str:
    fix = "set icl_header=false, and give the columns as numbers from 1"
    return f" If the file has no header row, {fix}." if table.header_row else ""


def _list_setting(names: Sequence[str]) -> str:
    """The setting that joins several columns into the text, quoted for a shell."""
    return f"'icl_text_column={json.dumps([name[:40] for name in names], ensure_ascii=False)}'"
