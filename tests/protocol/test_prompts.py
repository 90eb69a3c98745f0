"""The cap on one input, and fitting a prompt to the window."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from helpers.support import train_tokenizer
from icl_tasks.data.example import Example
from icl_tasks.harness.tokenizer import HarnessTokenizer
from icl_tasks.protocol.frames import PlainFrame
from icl_tasks.protocol.layout import Layout, paper_style
from icl_tasks.protocol.prompts import Format, Prompter
from icl_tasks.protocol.tokens import count_tokens

PLAIN = HarnessTokenizer(train_tokenizer(), None, False)
MERGING = HarnessTokenizer(train_tokenizer(merges_newline=True, template="<|end|> $A"), None, False)
OPTIONS = ("bad", "rather good")

texts = st.lists(st.sampled_from(["the", "film", "was.", "é", "日本"]), min_size=1).map(" ".join)
examples = st.builds(Example, texts, st.just(OPTIONS), st.sampled_from(OPTIONS))
demo_lists = st.lists(examples, max_size=40)
layouts = st.builds(
    Layout,
    st.sampled_from(["direct", "channel"]),
    st.sampled_from(["newline", "space"]).map(paper_style),
    st.none(),
    st.sampled_from([PLAIN, MERGING]),
)


def prompter(demos, layout, window, overflow):
    return Prompter(demos, Format(layout, PlainFrame(), window, overflow))


def unlimited(demos, layout, query):
    return prompter(demos, layout, 10**6, "error").prompt(query)


@given(demo_lists, examples, layouts, st.integers(20, 150))
def test_drop_keeps_as_many_of_the_last_demonstrations_as_fit(demos, query, layout, window):
    candidates = [unlimited(demos[start:], layout, query) for start in range(len(demos) + 1)]
    assume(candidates[-1].length <= window)
    expected = next(prompt for prompt in candidates if prompt.length <= window)
    assert prompter(demos, layout, window, "drop").prompt(query) == expected


@given(demo_lists, examples, layouts, st.integers(20, 150))
def test_tokens_cuts_each_request_from_the_left(demos, query, layout, window):
    assume(unlimited([], layout, query).length <= window)
    whole = unlimited(demos, layout, query)
    cut = prompter(demos, layout, window, "tokens").prompt(query)
    intact = []
    for short, long, option in zip(cut.requests, whole.requests, whole.query, strict=True):
        text = short.context + short.continuation
        assert (long.context + long.continuation).endswith(text)
        assert min(long.length, window - 2) <= short.length <= window  # a character is never split
        tails = ("".join(b.text for b in whole.demos[n:]) + option.text for n in range(len(demos)))
        intact.append(sum(len(tail) <= len(text) for tail in tails))
    assert cut.k_used == sum(intact) / 2


def test_tokens_keeps_exactly_the_last_tokens():
    demos = [Example("the film was good", OPTIONS, "bad")] * 9
    layout = Layout("direct", paper_style("newline"), None, PLAIN)
    whole = unlimited(demos, layout, demos[0])
    for window in range(30, 60):
        cut = prompter(demos, layout, window, "tokens").prompt(demos[0])
        for pair in zip(cut.requests, whole.requests, strict=True):
            short, long = (PLAIN.encode(r.context + r.continuation, special=True) for r in pair)
            assert short == long[-window:]


@pytest.mark.parametrize("method", ["direct", "channel"])
def test_the_cap_counts_the_separators_and_the_label_or_longest_option(method):
    layout = Layout(method, paper_style("newline"), 254, PLAIN)
    example = Example("the " * 400 + "end", OPTIONS, "bad")
    demo, query = layout.demonstration(example, first=False), layout.query(example, first=False)
    assert demo.input_cut
    assert count_tokens(demo.text, PLAIN) == 254
    short, long = (count_tokens(option.text, PLAIN) for option in query)
    assert short < long == 254


def test_an_input_keeps_32_tokens_however_long_its_label():
    label = "good " * 300
    example = Example("the " * 400, (label, "bad"), label)
    block = Layout("direct", paper_style("newline"), 254, PLAIN).demonstration(example, first=True)
    assert count_tokens(block.front, PLAIN) == 32


def test_the_cap_never_splits_a_character():
    example = Example("日" * 100, OPTIONS, "bad")
    for cap in range(40, 46):
        block = Layout("direct", paper_style("space"), cap, PLAIN).demonstration(
            example, first=True
        )
        assert set(block.front) == {"日"}
        assert cap - 2 <= count_tokens(block.text, PLAIN) <= cap


@given(demo_lists, st.lists(examples, min_size=2, max_size=4), layouts)
def test_a_prompt_does_not_depend_on_the_queries_before_it(demos, queries, layout):
    assume(all(unlimited([], layout, query).length <= 120 for query in queries))
    used = prompter(demos, layout, 120, "drop")
    for query in queries:
        assert used.prompt(query) == prompter(demos, layout, 120, "drop").prompt(query)


@pytest.mark.parametrize("overflow", ["drop", "tokens"])
def test_what_cannot_fit_is_never_tokenised(overflow, monkeypatch):
    lengths, encode = [], PLAIN.encode
    monkeypatch.setattr(
        PLAIN, "encode", lambda t, special: lengths.append(len(t)) or encode(t, special=special)
    )
    demos = [Example("the film", OPTIONS, "bad")] * 100_000
    prompt = prompter(
        demos, Layout("direct", paper_style("newline"), 254, PLAIN), 1000, overflow
    ).prompt(demos[0])
    assert 990 <= prompt.length <= 1000
    assert sum(lengths) < 200_000  # the demonstrations alone have 1,500,000 characters
