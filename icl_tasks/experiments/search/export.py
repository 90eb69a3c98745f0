"""Writes out a prompt for production, as text and as messages, with slots for a query."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from icl_tasks.data.example import Example
from icl_tasks.errors import warn_once
from icl_tasks.harness.setup import Setup
from icl_tasks.harness.tokenizer import NO_WINDOW
from icl_tasks.protocol.experiment import Trial
from icl_tasks.protocol.frames import ChatFrame, Messages
from icl_tasks.protocol.generation import Generation
from icl_tasks.protocol.layout import candidates
from icl_tasks.protocol.method import DEFAULT_METHOD
from icl_tasks.protocol.scorers import Replies, calibration_totals
from icl_tasks.protocol.tokens import Request

_SLOTS: Mapping[str, Callable[[Example, str], str]] = {
    "input": lambda query, option: query.whole_input,
    "option": lambda query, option: option,
    "option_list": lambda query, option: " | ".join(query.options),
    "option_names": lambda query, option: ", ".join(query.options),
}


def for_production(
    setup: Setup, queries: Sequence[Example], ask: Callable[[list[Request]], Replies]
) -> dict[str, Any]:
    """Gives the keys of `prompt.json` that a program reads. `ask` gives the model's replies."""
    trials = [setup.trials(query)[0] for query in queries]
    settings, method, first = setup.settings, setup.task.scorer, trials[0]
    content: dict[str, Any] = {"method": setup.task.method, "chat": bool(setup.flags.chat_template)}
    content |= _templates(setup, queries)
    content["options"] = setup.dataset.classes or None
    text, encode = content["text"] or "", setup.model.tokenizer.encode
    content["add_special_tokens"] = encode(text, special=True) != encode(text, special=False)
    content["max_input_tokens"] = setup.experiment.format.layout.max_input_tokens
    content["example_input"] = first.demos[0].whole_input
    content["input_template"] = setup.spec and setup.spec.minimal.input
    room = max(request.continuation_tokens for trial in trials for request in trial.requests)
    if isinstance(request := first.requests[0], Generation):
        stops, sent = request.arguments[1]["until"], setup.saved and setup.saved.settings["request"]
        return content | {"generation": {"stop": stops, "max_tokens": room, "request": sent or {}}}
    if not first.query.options:  # an answer counted if it was the greedy text
        content["generation"] = {"stop": ["\n"], "max_tokens": 2 * room, "request": {}}
    calibration = None
    if method.calibrates and first.shared:
        totals = calibration_totals(first.query, first.prompt, ask(list(first.shared)))
        calibration = {"name": settings.calibration, "log_probs": totals.tolist()}
    score = "sum" if setup.record.protocol else settings.score
    return content | {"score": score, "calibration": calibration}


def _templates(setup: Setup, queries: Sequence[Example]) -> dict[str, Any]:
    """Makes the text and the messages, and holds the text to the prompts of real queries."""
    unlimited = dict.fromkeys(("max_length", "max_gen_toks", "request"))
    unlimited["instruction"] = (
        setup.experiment.format.layout.instruction or setup.settings.instruction
    )
    settings = setup.settings.model_copy(
        update=unlimited | {"calibration": "none", "score": "mean"}
    )
    plain = setup = replace(setup, settings=settings, model=replace(setup.model, window=NO_WINDOW))
    if isinstance(frame := setup.format.frame, ChatFrame) and frame.wrap is not str:
        plain = replace(setup, flags=replace(setup.flags, chat_template=None))  # a server frames it
    trials = [plain.trials(query)[0] for query in queries]
    seen = "".join(request.context for trial in trials for request in trial.requests[:1])
    slots = {name: _unused(name, seen) for name in _SLOTS}
    query = max(queries, key=lambda query: len(query.input))
    text = _with_slots(_texts(_slotted(plain, query, slots))[0], query, slots)
    continuation = None
    if not setup.task.scorer.writes:
        last = slots["input" if setup.task.scorer.scores_input else "option"]
        whole = text if text.endswith(last) else text.removesuffix(candidates(query)[0]) + last
        text = whole.removesuffix(last).rstrip()
        continuation = whole[len(text) :]
    if not all(_fills_to(text + (continuation or ""), slots, trial) for trial in trials):
        warn_once(
            f"The prompts of {setup.dataset.name} differ by more than their input and options, so "
            "prompt.json has no text and no messages. icl_prompt still runs it."
        )
        return dict.fromkeys(("text", "continuation", "messages", "slots"))
    messages = _messages(setup, query, slots)
    used = {name: slot for name, slot in slots.items() if slot in f"{text}{continuation}{messages}"}
    return {"text": text, "continuation": continuation, "messages": messages, "slots": used}


def _unused(name: str, text: str) -> str:
    """A slot that the user's text does not happen to have."""
    slots = (f"{{{name}{number or ''}}}" for number in itertools.count())
    return next(slot for slot in slots if slot not in text)


def _slotted(setup: Setup, query: Example, slots: Mapping[str, str]) -> Trial:
    """The trial of a query whose input and options are slots."""
    experiment, has_own = setup.experiment, setup.dataset.kind == "multiple_choice"
    trial, asked = setup.trials(query)[0], replace(query, input=slots["input"])
    if not setup.task.scorer.writes:
        asked = replace(asked, options=(slots["option"],), answer=slots["option"])
    elif has_own:
        asked = replace(asked, options=(slots["option_list"],), answer=slots["option_list"])
    named = replace(query, options=(slots["option_names"],)) if has_own else query
    prompter = experiment.format_for(named, trial.seed).prompter(trial.demos)
    return replace(trial, prompt=prompter.prompt(asked))


def _with_slots(text: str, query: Example, slots: Mapping[str, str]) -> str:
    """A task of the harness words a query from its row, and so has the real input still."""
    return (
        text if slots["input"] in text else slots["input"].join(text.rsplit(query.whole_input, 1))
    )


def _texts(trial: Trial) -> list[str]:
    return [request.context + request.continuation for request in trial.requests]


def _fills_to(template: str, slots: Mapping[str, str], trial: Trial) -> bool:
    if trial.prompt.query[0].input_cut:
        return True
    for option, text in zip(candidates(trial.query), _texts(trial), strict=False):
        filled = template
        for name, slot in slots.items():
            filled = filled.replace(slot, _SLOTS[name](trial.query, option))
        if filled != text:
            return False
    return True


def _messages(setup: Setup, query: Example, slots: Mapping[str, str]) -> Messages | None:
    """The chat that a template would be given. In a chat, the input always comes first."""
    rendered: list[Messages] = []

    def render(messages: Messages, add_generation_prompt: bool) -> str:
        rendered.append(list(map(dict, messages)))
        turns = (f"|{message['role']}|{message['content']}" for message in messages)
        return "".join(turns) + "|assistant|" * add_generation_prompt

    task = (
        replace(setup.task, method=DEFAULT_METHOD) if setup.task.scorer.scores_input else setup.task
    )
    _slotted(
        replace(setup, task=task, flags=replace(setup.flags, chat_template=render)), query, slots
    )
    for messages in reversed(rendered):  # the others only probe the template
        asking = next(message for message in reversed(messages) if message["role"] == "user")
        asking["content"] = _with_slots(asking["content"], query, slots)
        if slots["input"] in asking["content"]:
            return messages
    return None
