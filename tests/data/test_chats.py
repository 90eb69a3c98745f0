"""Rows that are chats."""

import pandas as pd
import pytest

from helpers.own_files import delimited, everything, items, json_lines, put, read_with
from icl_tasks.errors import IclError


def chat(*turns, **columns):
    return {"messages": [{"role": role, "content": text} for role, text in turns], **columns}


def share_gpt(text, label):
    return {
        "id": text,
        "conversations": [{"from": "human", "value": text}, {"from": "gpt", "value": label}],
    }


def load(folder, records, **settings):
    return read_with(data=put(folder, "a.jsonl", json_lines(records)), **settings)


CHATS = [chat(("user", text), ("assistant", label)) for text, label in items()]


@pytest.mark.parametrize(
    "row",
    [
        lambda text, label: chat(("user", text), ("assistant", label)),
        lambda text, label: chat(("user", [{"type": "text", "text": text}]), ("assistant", label)),
        lambda text, label: chat(("user", text), label=label),
        lambda text, label: chat(("user", text), ("assistant", label), category="any"),
        lambda text, label: {"input": chat(("user", text))["messages"], "ideal": label},
        lambda text, label: chat(("user", "a"), ("user", "b"), text=text, label=label),
        share_gpt,
    ],
)
def test_chats_give_the_examples_of_a_plain_table(tmp_path, row):
    plain = read_with(data=put(tmp_path, "a.csv", delimited(items())))
    dataset = load(tmp_path, [row(*item) for item in items()])
    assert (dataset.pool, dataset.evaluation) == (plain.pool, plain.evaluation)


def test_chats_in_parquet_with_a_plain_evaluation_file(tmp_path):
    pool = put(tmp_path, "a.parquet", pd.DataFrame(CHATS).to_parquet())
    held = put(tmp_path, "b.csv", delimited(items(start=40, stop=44)))
    assert everything(read_with(data=pool, eval_data=held)) == sorted(items(stop=44))


def test_chats_are_read_beside_a_text_and_a_label_if_they_are_named(tmp_path):
    records = [row | {"prompt": "unused", "category": "any"} for row in CHATS]
    assert everything(load(tmp_path, records, text_column="messages")) == sorted(items())


def test_a_system_message_of_all_rows_is_quoted_and_left_out(tmp_path, caplog):
    records = [chat(("system", "Be brief."), ("user", a), ("assistant", b)) for a, b in items()]
    assert everything(load(tmp_path, records)) == sorted(items())
    assert "'Be brief.'" in caplog.text
    assert "--system_instruction" in caplog.text


def test_system_messages_that_differ_are_part_of_the_text(tmp_path):
    odd = chat(("developer", "Say the opposite."), ("user", "Fine"), ("assistant", "neg"))
    expected = sorted([*items(), ("Say the opposite.\nFine", "neg")])
    assert everything(load(tmp_path, [*CHATS, odd])) == expected
    assert (
        everything(
            load(tmp_path, CHATS, eval_data=put(tmp_path, "b.json", json_lines([{"rows": [odd]}])))
        )
        == expected
    )


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (chat(*[("user", "a"), ("assistant", "neg")] * 2), "messages from .*a row of its own"),
        (chat(("assistant", "neg"), ("user", "a")), "messages from"),
        (chat(("user", "a"), ("tool", "b"), ("assistant", "neg")), "messages from .*'tool'"),
        ({"messages": "a"}, "messages from"),
        (chat(("user", "a")), "no label"),
        (chat(("user", "a"), ("assistant", None)), "a message from the assistant that is empty"),
        (chat(("user", [{"text": "a"}, {"image_url": "a.png"}]), ("assistant", "neg")), ".*image"),
    ],
)
def test_a_chat_that_is_not_one_exchange_is_refused(tmp_path, row, message):
    with pytest.raises(IclError, match=f"row 41, has {message}"):
        load(tmp_path, [*CHATS, row])
