"""Makes a text and a label of each row's chat, as OpenAI's `messages` or ShareGPT spell it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from icl_tasks.data.table import Table, as_text
from icl_tasks.errors import IclError

_log = logging.getLogger(__name__)

_ROLES = {"developer": "system", "human": "user", "gpt": "assistant", "model": "assistant"}
_ORDER = ["system", "user", "assistant"]


def chat_column(table: Table) -> int | None:
    """The place of the one column that holds chats, if there is just one."""
    firsts = {
        p: cells[0] for p, cells in enumerate(table.columns) if cells and type(cells[0]) is list
    }
    places = [place for place, turns in firsts.items() if any(map(_role, turns))]
    return places[0] if len(places) == 1 else None


def without_chats(tables: Sequence[Table], places: Sequence[int | None]) -> list[Table]:
    """Leaves the user's message in each chat's place, and adds the reply as the column `output`.

    System messages that differ belong to the text. One that all rows have is an instruction.
    """
    chats = {
        n: (place, [_turns(tables[n], place, index) for index in range(len(tables[n]))])
        for n, place in enumerate(places)
        if place is not None
    }
    systems = {turns.get("system", "") for _, rows in chats.values() for turns in rows}
    if len(systems) == 1 and any(systems):
        _log.warning(
            f"{tables[min(chats)].source}: every row has the system message {min(systems)[:60]!r}, "
            "which is no part of an example. To show it, pass it as --system_instruction."
        )
    shown, plain = _ORDER[len(systems) == 1 : 2], list(tables)
    for n, (place, rows) in chats.items():
        names, columns = [*tables[n].names], [*tables[n].columns]
        columns[place] = ["\n".join(filter(None, map(turns.get, shown))) for turns in rows]
        if any("assistant" in turns for turns in rows):
            names.append("output")
            columns.append([turns.get("assistant") for turns in rows])
        plain[n] = replace(tables[n], names=names, columns=columns)
    return plain


def _role(turn: Any) -> str:
    if not isinstance(turn, dict) or not turn.keys() & {"content", "value", "tool_calls"}:
        return ""
    role = as_text(turn.get("role", turn.get("from"))).lower()
    return _ROLES.get(role, role)


def _turns(table: Table, place: int, index: int) -> dict[str, str]:
    """The text of each role. The system message and the reply may be missing."""
    cell = table.columns[place][index]
    roles = list(map(_role, cell)) if isinstance(cell, list) else []
    if "user" not in roles or roles != [role for role in _ORDER if role in roles]:
        raise IclError(
            f"{table.where(index)}, has messages from {roles[:8]}. An example is one user message "
            "and the assistant's reply, after at most one system message. Give each exchange a "
            "row of its own, with any earlier turns that it needs inside its user message."
        )
    turns = {}
    for role, turn in zip(roles, cell, strict=True):
        content = turn.get("content", turn.get("value"))
        parts = content if isinstance(content, list) else [content]
        texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
        is_text = all(isinstance(text, str | int) for text in texts) and not turn.get("tool_calls")
        turns[role] = "\n".join(map(as_text, texts)).strip()
        if not is_text or not (turns[role] or role == "system"):
            raise IclError(
                f"{table.where(index)}, has a message from the {role} that is empty or is not all "
                "text, as with an image or a tool call. Write it as text, or remove the row."
            )
    return turns
