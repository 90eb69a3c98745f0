import json
import re

import pytest

from icl_tasks.data.dataset import load_dataset
from icl_tasks.data.example import fingerprint
from icl_tasks.data.spec import dataset_specs, read_spec
from icl_tasks.data.worked import are_worked, solution
from icl_tasks.errors import IclError


def test_a_text_gives_its_steps_and_its_final_answer():
    text = "She has 2 + 3 = <<2+3=5>>5 hats.\r\n\r\n  So 5 * 2 = $<<5*2=10>>10.\n#### 10\n"
    read = solution("How much?", text)
    assert (read.steps, read.answer) == (("She has 2 + 3 = 5 hats.", "So 5 * 2 = $10."), "10")
    assert are_worked([text])


def test_a_rationale_has_its_answer_apart():
    read = solution("Why?", "#### Step 1\n1 << 3 is 8, and 8 >> 1 is 4.", " yes ")
    assert (read.steps, read.answer) == (("#### Step 1", "1 << 3 is 8, and 8 >> 1 is 4."), "yes")


@pytest.mark.parametrize(
    ("text", "answer", "cause"),
    [
        ("2 + 2 = 4", None, "does not end in '#### '"),
        ("2 + 2 = 4\n#### ", None, "does not end in '#### '"),
        ("#### 4", None, "no steps"),
        ("2 + 2 = 4", " ", "is empty"),
        ("2 + 2 = 4", "4\n5", "more than one line"),
    ],
)
def test_a_text_that_does_not_fit_gives_the_cause(text, answer, cause):
    with pytest.raises(ValueError, match=cause):
        solution("Sum?", text, answer)


def test_the_steps_are_part_of_the_fingerprint():
    assert len({fingerprint([solution("Sum?", steps, "4")]) for steps in ("2 + 2", "1 + 3")}) == 2


def test_word_problems_need_no_download_and_their_steps_are_right():
    dataset = load_dataset(dataset_specs()["word_problems"], None)
    rows = [*dataset.pool, *dataset.evaluation]
    assert dataset.record["data_as_published"]
    assert len({tuple(re.findall(r"\d+", row.input)) for row in rows}) == len(rows) == 600
    assert {len(row.steps) for row in rows} == {2, 3}
    for row in rows:
        count, each, *gains = map(int, re.findall(r"\d+", row.input))
        totals = [count * each + sum(gains[:n]) for n in range(len(gains) + 1)]
        assert [step.rpartition("= ")[2] for step in row.steps] == [f"{n}." for n in totals]
        assert row.answer == str(totals[-1])


def described(folder, section, row):
    rows = ({"q": f"Sum {n}?"} | row for n in range(10))
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (path := folder / "mine.yaml").write_text(
        "source: {files: {all: rows.jsonl}}\nsplits: {pool: all, evaluation: all}\n"
        f"minimal: {{input: '{{{{ q }}}}'}}\nworked: {section}\n"
    )
    return load_dataset(read_spec(path), None)


@pytest.mark.parametrize(
    ("section", "row"),
    [
        ("{column: a}", {"a": "2 + 2 = 4\n#### 4"}),
        ("{column: a, rationale_column: why}", {"a": 4, "why": "2 + 2 = 4"}),
    ],
)
def test_a_yaml_file_describes_worked_solutions(tmp_path, section, row):
    dataset = described(tmp_path, section, row)
    assert (dataset.kind, dataset.pool[0].text) == ("worked", "2 + 2 = 4\nThe answer is 4.")


def test_a_yaml_file_names_the_row_that_has_no_final_answer(tmp_path):
    with pytest.raises(IclError, match=r"rows.jsonl.* 1,.*does not end in '#### '"):
        described(tmp_path, "{column: a}", {"a": "2 + 2 = 4"})
