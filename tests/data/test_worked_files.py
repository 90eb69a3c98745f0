"""Worked solutions in a user's table."""

import pytest

from helpers.own_files import TASK, delimited, everything, put, read_with
from icl_tasks.data.worked import Solution
from icl_tasks.errors import IclError

SOLUTIONS = [
    Solution(f"Twice {n}, plus 1?", (), f"{2 * n + 1}", (f"2 * {n} = {2 * n}", "Add 1."))
    for n in range(30)
]
JOINED = [(s.input, "\n".join([*s.steps, f"#### {s.answer}"])) for s in SOLUTIONS]
APART = [(s.input, "\n".join(s.steps), s.answer) for s in SOLUTIONS]
AS_FREE = """source: {files: {a: a.csv}}
splits: {pool: a, evaluation: a}
minimal: {input: '{{ question }}'}
free_answer: {column: answer}"""
WITH_STEPS = ("problem", "How", "answer")


def load(folder, rows=JOINED, header=("question", "answer"), **settings):
    return read_with(data=put(folder, "a.csv", delimited(rows, header)), **settings)


@pytest.mark.parametrize("answers", ["options", "free", "worked"])
def test_answers_that_end_in_a_final_one_are_worked(tmp_path, answers):
    dataset = load(tmp_path, answers=answers)
    assert (dataset.kind, {*dataset.pool, *dataset.evaluation}) == ("worked", set(SOLUTIONS))


@pytest.mark.parametrize("final", ["-{}", "1,{}00", "${}.50", "{}/7", "{}%"])
def test_any_number_ends_a_solution(tmp_path, final):
    assert (
        load(tmp_path, [(f"Q{n}", f"So.\n#### {final.format(n)}") for n in range(9)]).kind
        == "worked"
    )


@pytest.mark.parametrize(
    "answer",
    [
        "#### {}",
        "## Topic\n#### Part {}",
        "## Topic\n#### {}. Part",
        "Card:\n#### #### {}",
        "Call me on #### {}",
        "good food####[({}, 'POS')]",
    ],
)
def test_other_hashes_are_part_of_the_answer(tmp_path, answer):
    rows = sorted((f"Q{n}", answer.format(n % 2)) for n in range(30))
    assert everything(load(tmp_path, rows)) == rows
    assert everything(load(tmp_path, rows, answers="free")) == rows
    assert everything(read_with(data=put(tmp_path, "a.yaml", AS_FREE))) == rows


def test_final_answers_that_are_no_numbers_need_the_setting(tmp_path):
    rows = [(f"Is {n} even?", f"Halve {n}.\n#### yes") for n in range(0, 60, 2)]
    with pytest.raises(IclError, match=r"icl_answers=free \(or worked"):
        load(tmp_path, rows)
    assert {answer for _, answer in everything(load(tmp_path, rows, answers="worked"))} == {"yes"}


@pytest.mark.parametrize(
    "settings", [{"rationale_column": "how", "answers": "worked"}, {"rationale_column": 2}]
)
def test_steps_in_a_column_of_their_own(tmp_path, settings):
    assert load(tmp_path, APART, WITH_STEPS, **settings).pool == load(tmp_path).pool


def test_an_evaluation_file_has_its_steps_under_the_pools_name(tmp_path):
    held = put(
        tmp_path, "b.csv", delimited([(a, c, b) for a, b, c in APART], ("problem", "answer", "How"))
    )
    dataset = load(tmp_path, APART, WITH_STEPS, rationale_column=2, eval_data=held)
    assert dataset.evaluation == SOLUTIONS


def test_a_small_worked_pool_is_not_outvoted_by_its_evaluation_file(tmp_path):
    held = put(tmp_path, "b.csv", delimited([(s.input, s.answer) for s in SOLUTIONS]))
    with pytest.raises(IclError, match=r"b\.csv, row 2, is no worked solution"):
        load(tmp_path, JOINED[:8], answers="free", eval_data=held)


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([*JOINED, ("Last?", "It is 4")], {}, "row 32, is no worked solution: .*does not end in"),
        ([*JOINED, ("Last?", "#### 4")], {}, "row 32, .*no steps"),
        (APART, {"answers": "worked"}, "row 2, .*icl_rationale_column"),
        ([*APART, ("Last?", "", "4")], {"rationale_column": 2}, "row 32, has no rationale"),
        (APART, {"rationale_column": "steps"}, "no columns are called 'steps'"),
        (APART, {"rationale_column": 2, "answers": "free"}, "free and icl_rationale_column"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, rows, settings, message):
    header = ("question", "how", "answer") if len(rows[0]) == 3 else ("question", "answer")
    with pytest.raises(IclError, match=message):
        load(tmp_path, rows, header, **settings)


def test_the_setting_is_recorded_only_if_it_is_set(run, tmp_path):
    results, _ = run(TASK, {"icl_data": put(tmp_path, "a.csv", delimited())})
    assert "icl_rationale_column" not in results["configs"][TASK]["metadata"]


def test_a_yaml_file_that_calls_them_free_answers_is_told_the_key(tmp_path):
    table = load(tmp_path)
    with pytest.raises(IclError, match="write worked in place of free_answer"):
        read_with(data=put(tmp_path, "a.yaml", AS_FREE))
    assert (
        read_with(data=put(tmp_path, "b.yaml", AS_FREE.replace("free_answer", "worked"))).pool
        == table.pool
    )
