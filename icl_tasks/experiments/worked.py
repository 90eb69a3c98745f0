"""Has a model write worked solutions, and scores their final answers in and out of form."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from icl_tasks.data.example import Example
from icl_tasks.data.worked import ANSWER_FIELD, CLOSING, Solution
from icl_tasks.errors import IclError
from icl_tasks.experiments.scoring import GenerateMethod
from icl_tasks.protocol.experiment import OPTIONS_FIELD, Experiment, Trial
from icl_tasks.protocol.final_answers import closing_answer, final_answer, first_answer
from icl_tasks.protocol.generation import Generation, Writing
from icl_tasks.protocol.layout import Block, Layout, Style
from icl_tasks.protocol.method import WITH_ERROR, Metric
from icl_tasks.protocol.metrics import Values
from icl_tasks.protocol.outcome import Measure, Outcome, Unanswered
from icl_tasks.protocol.replies import Conventions, Reply
from icl_tasks.protocol.scorers import Replies
from icl_tasks.protocol.settings import Settings
from icl_tasks.protocol.tokens import Tokenizer, count_tokens

if TYPE_CHECKING:
    from icl_tasks.harness.catalogue import TaskId
    from icl_tasks.harness.setup import Flags, Setup

STRICT, TOKENS = "acc_strict", "reply_tokens"

_STYLE = Style("\n", "\n\n", "Question: ", "Answer: ")
_STOPS = ("\nQuestion:", "\nQ:", "\nProblem:")  # with the end of text, as many as an API takes
# It begins a line, or a sentence that is no item of a list.
_NEXT_QUESTION = re.compile(
    r"(?m)(?:\n|(?<=[.!?])(?<!^\d\.) )[ *#]*(?:(?:Question|Problem)(?:\**:| \d+\**(?:[:.)]|$))|Q:)"
)
_SENTENCE_START = re.compile(r"(?<=[.!?])(?=[ A-Z])|(?<=\n)")
_BASE_ROOM, _SERVED_CHAT_ROOM = 256, 2048
_RUN, _MOST_NEW = 24, 0.2  # characters, and the share of such runs that a loop has not had before
_SHORTEST_LOOP = 100  # characters
_ROOM_TO_COUNT = 4096  # tokens, after which lines that differ only in digits are a loop


@dataclass(frozen=True, kw_only=True)
class Solved(Outcome):
    """A finished reply. Its `prediction` is the final answer in any form."""

    strict_prediction: str
    loops: bool
    reply_tokens: int | None


class _SolutionLayout(Layout):
    def demonstration(self, demo: Example, *, first: bool) -> Block:  # type: ignore[override]
        assert isinstance(demo, Solution)
        return super().demonstration(Example(demo.input, (), demo.text), first=first)


@dataclass(frozen=True)
class _SolutionWriting(Writing):
    """A solution's answer comes last, so one that ran out of room has none."""

    tokenizer: Tokenizer = field(kw_only=True)

    def reply(self, text: object) -> Reply:
        reply = super().reply(text)
        if self.in_chat:
            return reply
        # A thought about a question that it made up is not its reasoning.
        own = reply if reply.opens_thought else _NEXT_QUESTION.split(reply)[0]
        answer = Conventions().answer(own)
        return Reply.of(reply, None if answer is None else answer + reply.removeprefix(own))

    def local_reply(self, text: object, room: int, had_chance: bool) -> Reply:
        reply = self.reply(text)
        tokens = count_tokens(reply, self.tokenizer)
        if tokens >= room - room // 32:  # a text can be read as fewer tokens than were written
            reply = self.cut_reply(reply)
        if not self.in_chat and (another := _NEXT_QUESTION.search(reply.answer)):
            tokens -= count_tokens(reply.answer[another.start() :], self.tokenizer)
        reply.tokens = tokens if self.is_local else None  # a server may hide some
        return reply

    def cut_reply(self, text: str) -> Reply:
        reply = self.reply(text)
        has_ended = not self.in_chat and _NEXT_QUESTION.search(reply.answer)
        return reply if has_ended else Reply.of(text, None)

    def settle(self, reply: Reply, room: int, is_last: bool) -> None:
        answer = self.reply(reply).answer
        written = answer or reply  # it may loop while it reasons
        if is_last or room >= _ROOM_TO_COUNT:
            written = _without_digits(written)
        if (is_last or room > self.least_room) and _is_loop(written):
            reply.answer, reply.unanswered, reply.loops = answer, "", True


class _SolutionExperiment(Experiment):
    def trial(self, query: Example, seed: int) -> Trial:
        trial = super().trial(query, seed)
        shown = {demo.closing for demo in trial.demos if isinstance(demo, Solution)}
        closings = {closing for closing in shown if ANSWER_FIELD in closing} or {CLOSING}
        return replace(trial, judge=partial(_judge, trial.query, trial.requests[0], closings))


class WorkedMethod(GenerateMethod):
    """The generate method on worked solutions."""

    default_k = 8
    arrays: ClassVar = {TOKENS: ()}
    measures: Mapping[str, Measure] = {
        STRICT: Measure(lambda o: vars(o)["strict_prediction"] == o.answer, higher_is_better=True),
        "empty": GenerateMethod.measures["empty"],
        "loops": Measure(lambda o: vars(o)["loops"], higher_is_better=False),
    }

    def check(self, task: "TaskId", settings: Settings, flags: "Flags") -> None:
        caps = "max_input_tokens" in settings.model_fields_set and settings.max_input_tokens
        refused = {
            "icl_separator=space": settings.separator == "space",
            "icl_vary=format": settings.vary == "format",
            "icl_max_input_tokens": caps,
            f"{OPTIONS_FIELD} in icl_instruction": OPTIONS_FIELD in (settings.instruction or ""),
        }
        for setting in filter(refused.get, refused):
            raise IclError(
                f"{task.label} has worked solutions, whose questions are shown whole, in one "
                f"format and with no options. Run that task apart, without {setting}."
            )

    def experiment(self, setup: "Setup") -> Experiment:
        format, writing = setup.format, self.writing(setup)
        if not writing.in_chat:
            room = min(_BASE_ROOM, format.window // 4)
            writing = replace(writing, least_room=room, stops=_STOPS)
        elif not writing.is_local:  # each further try is paid for
            writing = replace(writing, least_room=min(_SERVED_CHAT_ROOM, format.window // 4))
        writing = _SolutionWriting(**vars(writing), tokenizer=setup.model.tokenizer)
        layout = replace(
            _SolutionLayout(**vars(format.layout)), style=_STYLE, max_input_tokens=None
        )
        format = replace(format, layout=layout, writing=writing)
        return setup.build(_SolutionExperiment, format=format)

    def metrics(self, values: Mapping[str, Values]) -> dict[str, Metric]:
        is_known = TOKENS in values and not np.isnan(values[TOKENS]).all()
        tokens = {TOKENS: Metric(values[TOKENS], WITH_ERROR)} if is_known else {}
        return super().metrics(values) | tokens


def _judge(query: Example, request: Any, closings: Collection[str], replies: Replies) -> Outcome:
    assert isinstance(request, Generation)
    reply = request.reply(replies[request])
    if reply.unanswered:
        return Unanswered((), query.answer, "", unanswered=reply.unanswered)
    solution = _said_once(reply.answer) if reply.loops else reply.answer
    # A chat model may restate the question first, so only one after its answer is another.
    start = first_answer(solution, closings) if request.writing.in_chat else 0
    if another := _NEXT_QUESTION.search(solution, start):
        solution = solution[: another.start()]
    return Solved(
        *((), query.answer, final_answer(solution, query.answer, closings)),
        strict_prediction=closing_answer(solution, query.answer, closings),
        loops=reply.loops,
        reply_tokens=reply.tokens,
    )


def _said_once(text: str) -> str:
    """A loop without the sentences that it repeats but for digits, nor the one that was cut off."""
    firsts: dict[str, str] = {}
    for sentence in _SENTENCE_START.split(text)[:-1]:
        firsts.setdefault(_without_digits(sentence).strip(), sentence)
    return "".join(firsts.values())


def _without_digits(text: str) -> str:
    return re.sub(r"\d+", "0", text)


def _is_loop(text: str) -> bool:
    """Whether the second half of a text only repeats what came before."""
    runs = [text[start : start + _RUN] for start in range(len(text) - _RUN)]
    half = len(runs) // 2
    return half >= _SHORTEST_LOOP and len(set(runs[half:]) - set(runs[:half])) < _MOST_NEW * half
