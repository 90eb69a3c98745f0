"""Gives chat templates a fixed date, so that a prompt does not depend on the day."""

from datetime import datetime
from typing import Any

from icl_tasks.attributes import replaced
from icl_tasks.protocol.frames import Messages, Render

DATE = datetime(2026, 1, 1)


class FixedDate:
    """A chat template whose clock stands at `DATE`."""

    def __init__(self, render: Render) -> None:
        self._render = render
        self.shows_date = False
        """Whether the template has asked for it."""

    def __call__(self, messages: Messages, **arguments: Any) -> str:
        from transformers.utils import chat_template_utils

        # No back end passes a task's variables to a template, so `strftime_now` gets this clock.
        with replaced(chat_template_utils, "datetime", self):
            return self._render(messages, **arguments)

    def now(self) -> datetime:
        self.shows_date = True
        return DATE
