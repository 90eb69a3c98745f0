"""Shapes that have no reader. Each test follows the refusal's advice to a dataset."""

import json
import re
from pathlib import Path

import pytest

from helpers.own_files import everything, items, json_lines, put, read_with
from icl_tasks.errors import IclError
from icl_tasks.study.arguments import parse_pairs

QUESTIONS = [(f"Q{n}?", [f"red {n}", f"tan {n}"], n % 2) for n in range(20)]
NESTED = [
    {
        "question": {"stem": q, "choices": [{"label": "AB"[n], "text": o[n]} for n in (0, 1)]},
        "answerKey": "AB"[i],
    }
    for q, o, i in QUESTIONS
]
SCORED = [
    {"input": q, "target_scores": {o[n]: int(n == i) for n in (0, 1)}} for q, o, i in QUESTIONS
]


def refusal(path, cause, **settings):
    with pytest.raises(IclError, match=cause) as refused:
        read_with(data=path, **settings)
    return str(refused.value)


def recipe(folder, advice, name):
    """The YAML file for `name`, copied from the section that the advice names."""
    heading, page = re.search(r'"([\w ]+)" in (\S+\.md)', advice).groups()
    section = (Path(__file__).parents[2] / page).read_text("utf-8").split(f"### {heading}\n")[1]
    (text,) = (text for text in re.findall(r"(?s)```yaml\n(.*?)```", section) if name in text)
    return put(folder, "a.yaml", text)


@pytest.mark.parametrize("text", ["plain {}", "well , {} ; so", 'a "quote" , {}'])
@pytest.mark.parametrize(
    "labels", [("0", "1"), ("__label__a", "__label__b"), ("NUM:date", "LOC:city")]
)
@pytest.mark.parametrize("end", ["first", "last"])
def test_a_label_that_only_a_space_parts_from_its_text(tmp_path, text, labels, end):
    rows = [((text if n % 3 else "{} of them").format(n), labels[n // 50]) for n in range(100)]

    def written(sign):
        lines = (sign.join(row[::-1] if end == "first" else row) for row in rows)
        return put(tmp_path, "a.txt", "\n".join(lines))

    advice = refusal(written(" "), f"Replace the {end} space of each line with a tab")
    given = parse_pairs("--metadata", re.search(r"set (\S+)\.$", advice)[1])
    settings = {key.removeprefix("icl_"): value for key, value in given.items()}
    refusal(written(" "), "only a space parts it", **settings)
    assert everything(read_with(data=written("\t"), **settings)) == sorted(rows)


@pytest.mark.parametrize("size", [10, 20])
@pytest.mark.parametrize("as_lists", [True, False])
def test_several_splits_in_one_file(tmp_path, size, as_lists):
    pairs = {"train": items(stop=20), "test": items(start=20, stop=20 + size)}
    objects = {n: [{"text": a, "label": b} for a, b in rows] for n, rows in pairs.items()}
    path = put(tmp_path, "a.json", json.dumps(pairs if as_lists else objects, indent=1))
    advice = refusal(path, r"several splits, \['train', 'test'\].*icl_data.*icl_eval_data")
    assert ("lists as rows" in advice) == as_lists
    pool, held = (put(tmp_path, f"{n}.json", json.dumps(rows)) for n, rows in objects.items())
    assert everything(read_with(data=pool, eval_data=held)) == sorted(items(stop=20 + size))


def test_one_split_of_pairs(tmp_path):
    path = put(tmp_path, "a.json", json.dumps({"train": items()}))
    refusal(path, "row 1, is not a JSON object")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("questions.jsonl", json_lines(NESTED), r"nested fields \['stem', 'choices'\]"),
        ("task.json", json.dumps({"name": "x", "examples": SCORED}), "a score for each option"),
    ],
    ids=["nested", "scored"],
)
def test_nested_fields(tmp_path, name, content, cause):
    advice = refusal(put(tmp_path, name, content), cause)
    right = sorted((q, options[i]) for q, options, i in QUESTIONS)

    keys = json.loads(re.search(r"flat, as (\{.*?\})", advice)[1])
    flat = [dict(zip(keys, (q, o, o[i]), strict=True)) for q, o, i in QUESTIONS]
    assert everything(read_with(data=put(tmp_path, "flat.jsonl", json_lines(flat)))) == right

    assert everything(read_with(data=recipe(tmp_path, advice, name))) == right


def test_worked_solutions_with_options(tmp_path):
    rows = [
        {"question": q, "options": o, "rationale": "So.", "correct": "AB"[i]}
        for q, o, i in QUESTIONS
    ]
    path = put(tmp_path, "aqua.jsonl", json_lines(rows))
    settings = {"rationale_column": "rationale", "label_column": "correct"}
    advice = refusal(
        path, r"its options and icl_rationale_column.*icl_options_column=\[\]", **settings
    )
    assert ("Q1?", "B") in everything(read_with(data=path, **settings, options_column="[]"))
    dataset = read_with(data=recipe(tmp_path, advice, "aqua.jsonl"))
    assert dataset.kind == "worked"
    assert ("Q1? red 1 tan 1", "B") in everything(dataset)


@pytest.mark.parametrize("nest", [lambda a: {"text": a}, lambda a: [{"text": t} for t in a]])
def test_nested_answers(tmp_path, nest):
    rows = ({"question": q, "answers": nest(o)} for q, o, _ in QUESTIONS)
    advice = refusal(put(tmp_path, "a.jsonl", json_lines(rows)), "list of right answers")
    assert "YAML" not in advice
    keys = json.loads(re.search(r"as (\{[^{]*\})\.$", advice)[1])
    flat = (dict(zip(keys, row[:2], strict=True)) for row in QUESTIONS)
    dataset = read_with(data=put(tmp_path, "flat.jsonl", json_lines(flat)))
    assert ("red 1", "tan 1") in {e.answers for e in (*dataset.pool, *dataset.evaluation)}


def test_steps_in_a_list(tmp_path):
    def written(form):
        rows = ({"question": q, "steps": form(o), "answer": i} for q, o, i in QUESTIONS)
        return put(tmp_path, "a.jsonl", json_lines(rows))

    assert "YAML" not in refusal(
        written(list), "one text, with a line for each", rationale_column=2
    )
    assert len(read_with(data=written("\n".join), rationale_column=2).pool[0].steps) == 2


def test_options_that_are_objects(tmp_path):
    records = [row["question"] | {"answerKey": row["answerKey"]} for row in NESTED]
    refusal(put(tmp_path, "a.jsonl", json_lines(records)), "nested fields for each option.*flat")
