"""A table that the terminal and the report can both show."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TextTable:
    """Plain text throughout."""

    title: str
    headers: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    note: str
