"""Each order against its definition."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from icl_tasks.data.example import Example
from icl_tasks.protocol.selectors import ORDERS

OPTIONS = ("terrible", "okay", "great")


def demos_showing(labels):
    return [Example(f"text {n}", OPTIONS, label) for n, label in enumerate(labels)]


def shown(order, demos):
    return [demos[place] for place in ORDERS[order].arrange(demos)]


demo_lists = st.lists(st.sampled_from(OPTIONS), max_size=32).map(demos_showing)


@pytest.mark.parametrize("order", ORDERS)
@given(demo_lists)
def test_an_order_shows_each_demonstration_once(order, demos):
    assert sorted(ORDERS[order].arrange(demos)) == list(range(len(demos)))


@given(demo_lists)
def test_drawn_and_reversed(demos):
    assert shown("drawn", demos) == demos
    assert shown("reversed", demos) == demos[::-1]


@given(demo_lists)
def test_by_label_follows_the_options_and_keeps_the_order_within_a_class(demos):
    assert shown("by_label", demos) == [d for label in OPTIONS for d in demos if d.answer == label]


def test_by_label_leaves_demonstrations_without_labels_as_drawn():
    demos = demos_showing([""] * 5)
    assert shown("by_label", demos) == demos
