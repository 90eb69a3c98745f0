"""Reading a written answer: what surrounds it, and the reasoning before it."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from icl_tasks.data.example import Example
from icl_tasks.protocol.generation import Generation, Writing, read_reply
from icl_tasks.protocol.replies import Conventions
from icl_tasks.protocol.tokens import NO_PREFIX

CHAT = Conventions()
WRAPPERS = [
    *("**{}**", "*{}*", "__{}__", "`{}`", "${}$", "[{}]", "({})", "\\boxed{{{}}}", "<b>{}</b>"),
    *('"{}"', "'{}'", "“{}”", "„{}“", "« {} »", "「{}」", "<answer>{}</answer>"),
    *("Answer: {}", "label:{}", "**Answer:** {}", "**Label**: {}", "Final answer: {}", "## {}"),
    *("{}.", "{}!", "{}。", "{}।", "{}؟", "{}…", "{} ", "- {}"),
]


def read(reply, options=("yes", "no"), chat=CHAT, answer=None):
    """The prediction, or None if the reply is unanswered."""
    request = Generation(NO_PREFIX, "", "", 16, 16, (), Writing(64, chat))
    outcome = read_reply(Example("text", options, answer or options[0]), request, reply)
    return None if hasattr(outcome, "unanswered") else outcome.prediction


@given(st.lists(st.sampled_from(WRAPPERS), max_size=3), st.sampled_from(["yes", "YES", "Yes"]))
def test_wrappers_are_ignored(wrappers, reply):
    for wrapper in wrappers:
        reply = wrapper.format(reply)
    assert read(reply) == "yes"


@given(st.lists(st.sampled_from(WRAPPERS), max_size=3), st.sampled_from(["not yes", "yes or no"]))
def test_no_wrapper_makes_a_label_of_more_words(wrappers, reply):
    for wrapper in wrappers:
        reply = wrapper.format(reply)
    assert read(reply) == reply.strip()


@pytest.mark.parametrize(
    "reply",
    ['"yes" or "no"', "**yes** or **no**", "~~yes~~", "yes, it is", "yes/no", "(no) yes", "."],
)
def test_other_replies_are_kept_as_they_are(reply):
    assert read(reply) == reply


@pytest.mark.parametrize(
    "reply", ["\n\nYes\nno", "```text\nyes\n```", "**Answer:**\n\nyes", "<answer>\nyes\n</answer>"]
)
def test_a_chat_is_read_from_its_first_line_that_says_something(reply):
    assert read(reply) == "yes"
    assert read(reply, chat=None) == reply.partition("\n")[0]


@pytest.mark.parametrize(
    "options",
    [("US", "us"), ("C", "C#", "C++"), ("?", "!", "*"), ("Go.", "Go!"), ("1", "-1", "(1)")],
)
def test_options_that_differ_only_in_what_is_ignored_are_told_apart(options):
    for option in options:
        assert read(option, options) == read(f'Answer: "{option}"', options) == option


def test_a_reply_that_fits_two_options_is_neither():
    assert [read("Us", ("US", "us")), read("go", ("Go.", "Go!"))] == ["Us", "go"]


def test_an_options_own_punctuation_need_not_be_written():
    assert read("the man fell", ("The man fell.", "The man ran.")) == "The man fell."


@given(st.integers(-(10**20), 10**20), st.sampled_from(["{}", "{}.0", "{:,}", "**{:,}.00**."]))
def test_numbers_are_equal_by_value(number, form):
    answer = str(Decimal(number) + Decimal("0.0"))
    assert read(form.format(number), (), answer=answer) == answer
    assert read(form.format(number + 1), (), answer=answer) != answer


@pytest.mark.parametrize(
    "reply", ["-25", "- 25", "> 25", "2,5", "2.5", "25%", ".25", "25 or 26", "2 5"]
)
def test_other_numbers_are_wrong(reply):
    assert read(reply, (), answer="25") == reply


SPECIAL = frozenset({"<|a|>", "<|b|>", "<|turn|>", "<|channel|>", "<|message|>", "<|end|>"})
MARKED = Conventions(frame="<|turn|>", special_tokens=SPECIAL)
OPENED = Conventions(starts_in_thought=True)
HEADED = Conventions(header="to=user<|message|>", special_tokens=SPECIAL)


@pytest.mark.parametrize(
    ("chat", "thought", "closing"),
    [
        (CHAT, "<think>\nno\nno", "</think>\n\n"),
        (CHAT, "[THINK]no", "[/THINK]"),
        (CHAT, "<|channel>thought\nno\n", "<channel|>"),
        (CHAT, "analysisIt is no.", "assistantfinal"),
        (OPENED, "no\nor maybe", "</think>"),
        (Conventions(True, thought_end="DONE"), "no", "DONE"),
        (MARKED, "<|a|>no", "<|b|>"),
        (MARKED, "<|channel|>analysis<|message|>no<|end|>", "<|channel|>final<|message|>"),
        (HEADED, " to=self<|message|>no<|end|>", "assistant to=user<|message|>"),
    ],
)
def test_reasoning_is_not_scored_and_a_reply_that_ends_in_it_is_unanswered(chat, thought, closing):
    assert read(thought + closing + "yes", chat=chat) == "yes"
    assert read(thought, chat=chat) is None


@pytest.mark.parametrize(
    "reply", ["<|channel|>final<|message|>yes", "<|a|>yes<|b|>", "yes<|turn|>no", "<|turn|>yes"]
)
def test_special_tokens_are_no_part_of_an_answer(reply):
    assert read(reply, chat=MARKED) == "yes"
