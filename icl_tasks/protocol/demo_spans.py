"""Finds where the demonstrations' inputs and labels stand in a prompt.

A chat template or a harness task may put any text around them, the words of a label included. So
nothing is searched for: the prompt is written once more, with a mark on each side of each part.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

INPUT, LABEL = "\ufdd0", "\ufdd1"  # Unicode keeps these out of texts
_MARK = re.compile(f"([{INPUT}{LABEL}])")

Mark = Callable[[str, str], str]
"""Takes a part's text, and `INPUT` or `LABEL`. Gives the text to write in its place."""


class DemoSpans(NamedTuple):
    """Ranges of a prompt's characters."""

    inputs: tuple[range, ...] = ()
    labels: tuple[range, ...] = ()
    query: int = 0
    """Where the query starts, after the last demonstration's separator."""


@dataclass(frozen=True, eq=False)
class SpanFinder:
    """Serves all prompts with the same demonstrations, and does nothing until it is asked."""

    write: Callable[[Mark], str]
    """Gives the text before the query."""
    cut: int = 0
    """How many characters the prompt has lost at its start."""

    def spans_in(self, prompt: str) -> DemoSpans | None:
        """None if the prompt does not show the demonstrations as they were given."""
        if self._located is None:
            return None
        text, spans = self._located
        if prompt.startswith(text):
            return spans
        query = len(os.path.commonprefix([text, prompt]))  # noqa: RUF071 (a template may trim it)
        is_whole = all(span.stop <= query for span in spans.inputs + spans.labels)
        return spans._replace(query=query) if is_whole else None

    def __reduce__(self) -> tuple[Any, ...]:
        """Is None in a copy, so that a back end can pickle its requests."""
        return type(None), ()

    @cached_property
    def _located(self) -> tuple[str, DemoSpans] | None:
        expected: list[str] = []

        def mark(text: str, kind: str) -> str:
            if not (core := text.strip()):  # a template may trim the rest
                return text
            expected.extend([kind, kind])
            return text.replace(core, kind + core + kind, 1)

        pieces = _MARK.split(self.write(mark))
        if sorted(pieces[1::2]) != sorted(expected):
            return None
        edges: dict[str, list[int]] = {INPUT: [], LABEL: []}
        place = -self.cut
        for text, kind in zip(pieces[::2], pieces[1::2], strict=False):
            edges[kind].append(max(place := place + len(text), 0))
        inputs, labels = (tuple(filter(None, map(range, e[::2], e[1::2]))) for e in edges.values())
        text = "".join(pieces[::2])[self.cut :]
        return text, DemoSpans(inputs, labels, len(text))
