"""Fits the harness's own prompts to the window, and sends its requests exactly as it makes them."""

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

from lm_eval.defaults import DEFAULT_MAX_GEN_TOKS

from icl_tasks.data.example import Example
from icl_tasks.harness.stock.subtask import Document
from icl_tasks.protocol.demo_spans import INPUT, LABEL, Mark, SpanFinder
from icl_tasks.protocol.frames import ChatFrame
from icl_tasks.protocol.generation import ROOM_FIELDS, Generation, Writing
from icl_tasks.protocol.prompts import Format, Prompt, Prompter
from icl_tasks.protocol.replies import Reply, has_closed_thought
from icl_tasks.protocol.tokens import NO_PREFIX, Request, Span, Tokenizer, make_request

_ROOM_KEYS = ("max_gen_toks", "max_new_tokens", *ROOM_FIELDS)


@dataclass(frozen=True)
class TaskFormat(Format):
    """Leaves the text of a prompt to the task. Its layout only estimates sizes."""

    system_instruction: str | None = None

    def prompter(self, demos: Sequence[Example]) -> Prompter:
        return _TaskPrompter(demos, self)


@dataclass(frozen=True)
class TaskWriting(Writing):
    """Its `stops` are those of all the subtasks. In a chat, they end only the answer."""

    def cut_reply(self, text: str) -> Reply:
        reply = self.reply(text)
        has_ended = any(stop in reply.answer for stop in self.stops)
        return reply if has_ended else super().cut_reply(text)

    def local_reply(self, text: object, room: int, had_chance: bool) -> Reply:
        reply = self.reply(text)
        # A blank line after the reasoning may have been a stop string. The next try has none.
        may_go_on = self.in_chat and not reply.answer and has_closed_thought(reply)
        return Reply.of(reply, None) if may_go_on and not had_chance else reply


@dataclass(slots=True, unsafe_hash=True)
class TaskGeneration(Generation):
    """A request for text with the task's own `generation_kwargs`."""

    settings: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.writing.wrap(self.context), deepcopy(self.settings)

    @property
    def api_settings(self) -> Mapping[str, Any]:
        return {key: value for key, value in self.settings.items() if key not in _ROOM_KEYS}


class _TaskPrompter(Prompter):
    _format: TaskFormat

    def __init__(self, demos: Sequence[Example], format: TaskFormat) -> None:
        super().__init__(demos, format)
        self._chat = chat = format.frame if isinstance(format.frame, ChatFrame) else None
        self._flags = {
            "system_instruction": format.system_instruction,
            "apply_chat_template": chat is not None,
            "chat_template": chat and chat.render,
            "fewshot_as_multiturn": bool(chat and chat.multiturn),
        }
        self._shown = cache(lambda subtask: list(map(subtask.shown, demos)))
        self._openings: dict[int, tuple[Span, SpanFinder]] = {}

    def _with_last(self, count: int, query: Example) -> Prompt:
        assert isinstance(query, Document)
        subtask, layout, start = query.subtask, self._format.layout, len(self.demos) - count
        shown = self._shown(subtask)[start:]
        if count not in self._openings:
            finder = SpanFinder(partial(_marked, self.demos[start:], query, self._flags))
            self._openings[count] = self._prefix_of(_opening(shown, query, self._flags)), finder
        (shared, finder), requests = self._openings[count], []
        for context, asked in subtask.arguments(shown, query, self._flags):
            prefix = shared if context.startswith(shared.text) else NO_PREFIX
            if self._format.writing:
                requests.append(self._generation(prefix, context, asked))
                continue
            if context and self._chat and self._chat.opens_thought and not subtask.has_prefix:
                context = self._chat.up_to_label(context)  # else it is scored as reasoning
            requests.append(_unmoved(prefix, context, asked, layout.tokenizer))
        for request in requests:
            request.draw, request.demos = self._format.draw, finder
        blocks = self._opening(count).demos
        return Prompt(requests, count, blocks, layout.query(query, first=not count))

    def _generation(self, prefix: Span, context: str, settings: dict[str, Any]) -> Request:
        writing, tokenizer = self._format.writing, self._format.layout.tokenizer
        assert writing
        if isinstance(until := settings["until"], str):
            settings["until"] = [until]
        if writing.fixed_room:
            settings = {key: value for key, value in settings.items() if key not in _ROOM_KEYS}
            settings["max_gen_toks"] = writing.fixed_room
            if writing.in_chat:  # it gets no second try if a stop string ends its thought
                settings["until"] = []
        room = int(next(filter(None, map(settings.get, _ROOM_KEYS)), DEFAULT_MAX_GEN_TOKS))
        sized = writing.request(context[len(prefix.text) :], room, tokenizer, prefix)
        rest = context[len(sized.prefix.text) :]
        return TaskGeneration(
            sized.prefix, rest, "", room, sized.length, sized.tail, writing, settings
        )


def _opening(shown: Sequence[Any], query: Document, flags: Mapping[str, Any]) -> str:
    """The text before any query."""
    contexts = [query.subtask.arguments(shown, query, flags, text)[0][0] for text in "ab"]
    return str(os.path.commonprefix(contexts))  # noqa: RUF071


def _marked(demos: Sequence[Example], query: Document, flags: Mapping[str, Any], mark: Mark) -> str:
    marked = (replace(d, input=mark(d.input, INPUT), answer=mark(d.answer, LABEL)) for d in demos)
    return _opening(list(map(query.subtask.shown, marked)), query, flags)


def _unmoved(prefix: Span, context: str, continuation: str, tokenizer: Tokenizer) -> Request:
    """A request whose context ends where the harness's does, even if that is inside a token."""
    request = make_request(context[len(prefix.text) :], continuation, tokenizer, prefix)
    if request.continuation == context[len(context.rstrip()) :] + continuation:
        rest = context[len(request.prefix.text) :]
        return replace(request, rest=rest, continuation=continuation)
    before, whole = (
        len(tokenizer.encode(text, special=True))
        for text in (context.rstrip(), context + continuation)
    )
    return Request(NO_PREFIX, context, continuation, whole - before, whole)
