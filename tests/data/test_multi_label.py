"""Columns with several tags in a row, and class names that only look like them."""

from itertools import combinations

import pytest

from helpers.own_files import delimited, items, json_lines, put, read, read_with
from icl_tasks.errors import IclError

TAGS = ("bug", "docs", "speed", "ui")
SINGLES, PAIRS = [[tag] for tag in TAGS], [list(pair) for pair in combinations(TAGS, 2)]
LISTS = [*(s.join for s in (",", ", ", "; ", "|", "\n", "、")), str]


def load(folder, labels, **settings):
    return read_with(data=put(folder, "a.csv", delimited(items(labels))), **settings)


@pytest.mark.parametrize("join", [*LISTS, *(s.join for s in (" ", "/", " + ", " and "))])
def test_tags_are_refused_however_they_are_joined(tmp_path, join):
    with pytest.raises(IclError, match=r"a\.csv, row 6, has the label .*bug.*docs.*multi-label"):
        load(tmp_path, [join(tags) for tags in (*SINGLES, *PAIRS)])


@pytest.mark.parametrize(
    "labels",
    [
        ["bug", "docs", "bug,docs"],
        ["bug, docs", "docs,bug", "ui"],
        [",".join(pair) for pair in PAIRS],
        ["2", "14", "27", "2,14", "14,27"],
        ["[1]", "[2]", "[1, 2]"],
        ["['bug']", "['docs']", "['bug' 'docs']"],
        ["bug", "idea", "bug,urgent", "idea,urgent", "bug,ui,urgent"],
        ["bug", "docs", "bug|docs", "bug|crash", "docs|typo"],
        ['["bug"]', '["idea"]', '["bug", "urgent"]', '["idea", "urgent"]'],
    ],
    ids=str,
)
def test_few_combinations_suffice(tmp_path, labels):
    with pytest.raises(IclError, match="multi-label"):
        load(tmp_path, labels)


def test_lists_in_json_are_refused(tmp_path):
    records = [{"text": text, "labels": tags} for text, tags in items(PAIRS)]
    with pytest.raises(IclError, match=r"row 1, .*multi-label"):
        read(put(tmp_path, "a.jsonl", json_lines(records)))


@pytest.mark.parametrize(
    "labels",
    [
        ["Food, drink", "Food", "Travel"],
        ["Paris, France", "Lyon, France", "Paris, Texas", "Austin, Texas"],
        ["yes", "yes, partly", "no", "no, partly"],
        ["billing, other", "billing, refund", "delivery, late", "delivery, other", "other"],
        ["billing|other", "billing|refund", "delivery|late", "delivery|other"],
        ["very good", "good", "bad", "very bad"],
        ["yes", "no", "yes and no"],
        ["north", "south", "east", "north east", "south east"],
        ["en/de", "de/en", "en/fr"],
        ["Cause-Effect(e1,e2)", "Cause-Effect(e2,e1)", "Part-Whole(e1,e2)", "Other"],
        ["1", "1,5", "2", "2,5", "5"],
        [f"({n}, {n + 10}]" for n in range(0, 80, 10)],
    ],
    ids=lambda labels: labels[1],
)
def test_classes_with_a_separator_in_their_names_are_read(tmp_path, labels):
    assert load(tmp_path, labels).pool[0].options == tuple(sorted(labels))


def test_combinations_may_be_named_as_classes(tmp_path):
    words = {"bug": "bug", "docs": "docs", "bug,docs": "both"}
    assert load(tmp_path, list(words), label_words=words).pool[0].options == ("both", "bug", "docs")
