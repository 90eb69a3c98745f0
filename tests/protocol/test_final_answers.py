"""The final answer of a written solution, in any form and in the demonstrated one."""

import json
from collections import Counter
from pathlib import Path

import pytest

from icl_tasks.data.dataset import load_dataset
from icl_tasks.data.spec import dataset_specs
from icl_tasks.data.worked import CLOSING
from icl_tasks.protocol.final_answers import closing_answer, final_answer

WRONG, RIGHT, IN_FORM = (False, False), (True, False), (True, True)


@pytest.mark.parametrize(
    ("reply", "answer", "expected"),
    [
        ("3 + 15 = 18.\nThe answer is 18.", "18", IN_FORM),
        ("The answer is **$1,250.00**.", "1250", IN_FORM),
        ("**The answer is:** 1250 eggs", "1,250", IN_FORM),
        ("The answer is 5.\nNo, wait.\nThe answer is 7.", "7", IN_FORM),
        ("The answer is $\\boxed{18}$.", "18", IN_FORM),
        ("The answer is 25%.", "25", IN_FORM),
        ("The answer is 18. That took 2 steps.", "18", (False, True)),
        ("The answer is 17 or 18.", "18", RIGHT),
        ("The answer is 180.", "18", WRONG),
        ("The answer is 1.8.", "18", WRONG),
        ("So she has €18.", "$18", RIGHT),
        ("#### 18", "18", RIGHT),
        ("It falls to -$5.", "-5", RIGHT),
        ("It falls to \u22125.", "-5", RIGHT),
        ("It falls to -5.", "5", WRONG),
        ("That is 8-5", "-5", WRONG),
        ("Total:\n- 5", "5", RIGHT),
        ("The sides are 3,4,5", "5", RIGHT),
        ("It covers 12 cm^2.", "12", RIGHT),
        ("答案是12。", "12", RIGHT),
        ("She eats 3/4 of it.", "0.75", RIGHT),
        ("She eats 3/4 of it.", "4", WRONG),
        ("It takes 1 1/2 hours.", "1.5", RIGHT),
        ("It is .5", "1/2", RIGHT),
        ("It is 1/0", "1", WRONG),
        ("\\boxed{1} is wrong, so \\boxed{\\frac{3}{4}} after 2 tries", "3/4", RIGHT),
        ("\\boxed{-\\dfrac{1}{2}}", "-0.5", RIGHT),
        ("\\boxed{\\text{\\$1{,}000}} in 3 days", "1000", RIGHT),
        ("\\boxed{x = 2 + 3 = 5}", "5", RIGHT),
        ("\\boxed{\\sqrt{3}}", "3", WRONG),
        ("\\boxed{17}, not 18", "18", WRONG),
        ("So \\boxed{\\frac{\\pi}{2}}.", "\\frac{\\pi}{2}", RIGHT),
        ("It is in Missouri.\nThe answer is St. Louis.", "St. Louis", IN_FORM),
        ("The answer is (b). It has 2 legs.", "B", IN_FORM),
        ("The answer is 3:30.", "3:30", IN_FORM),
        ("2 is even.\n**Final answer:** Yes", "yes", RIGHT),
        ("2 is even.\n\n**Yes.**\n", "yes", RIGHT),
        ("The answer is not yes.", "yes", WRONG),
        ("The answer is 18 (9 eggs at $2 each).", "18", (False, True)),
        ("The answer is 20, since 9 * 2 = 18.", "18", RIGHT),
        ("The answer is 20 (9 * 2 = 18).", "18", RIGHT),
        ("The answer is 9 eggs * $2 = $18.", "18", IN_FORM),
        ("The answer is 9 * 2 = 18.", "9", WRONG),
        ("The answer is x = 18.", "18", IN_FORM),
        ("The answer is 18 eggs or 17 eggs.", "18", WRONG),
        ("The answer is 2^3.", "2", RIGHT),
        ("The answer isn't 18.", "18", RIGHT),
        ("The answer is not 18.", "18", RIGHT),
        ("Therefore, the answer is 18.", "18", IN_FORM),
        ("The answer is 18.\nI hope the answer is clear.", "18", IN_FORM),
        ("The answer is 17. The answer is 18.", "18", IN_FORM),
        ("The answer is:\n\nYes", "yes", IN_FORM),
        ("The answer is\n\\[\n\\boxed{12 \\text{ cm}^2}\n\\]", "12", IN_FORM),
        ("The answer is \\boxed{2x}.", "2", WRONG),
        ("\\boxed{\\log 2}", "2", WRONG),
        ("\\boxed{x > 3}", "3", WRONG),
        ("\\boxed{5!}", "5", WRONG),
        ("\\boxed{\\frac12}", "12", WRONG),
        ("\\boxed{\\tfrac12}", "0.5", RIGHT),
        ("\\boxed{\\dfrac{\\pi}{2}}", "\\frac{\\pi}{2}", RIGHT),
        ("\\boxed{\\$70\\ 000}", "70000", RIGHT),
        ("The\u00a0answer is 70\u00a0000.", "70000", IN_FORM),
        ("\\boxed{18\\,\\text{eggs in 2 days}}", "18", RIGHT),
        ("\\boxed{\\text{18 eggs}}", "18", RIGHT),
        ("\\boxed{90^\\circ}", "90", RIGHT),
        ("\\boxed{60\\%}", "60", RIGHT),
        ("It goes in \\boxed{}.\nThe answer is 18.", "18", IN_FORM),
        ("I do not know.", "0", WRONG),
        pytest.param("9" * 5000, "9", WRONG, id="a huge number"),
    ],
)
def test_a_reply_is_read(reply, answer, expected):
    said = (read(reply, answer, {CLOSING}) for read in (final_answer, closing_answer))
    assert tuple(text == answer for text in said) == expected


@pytest.mark.parametrize(
    "closing", ["So it makes {answer} in all.", "{answer} is the result!", "#### {answer}"]
)
def test_only_the_demonstrated_closing_is_strict(closing):
    reply = "2 + 16 = 18.\n" + closing.format(answer=18)
    assert closing_answer(reply, "18", {closing}) == "18"
    assert closing_answer(reply, "18", {CLOSING}) == ""
    assert closing_answer("The answer is 18.", "18", {closing}) == ""


def test_reference_replies_are_graded_as_by_the_authors(data_dir, reference_dir):
    rows = load_dataset(dataset_specs()["gsm8k"], Path(data_dir)).evaluation
    verdicts = Counter()
    for line in map(json.loads, (reference_dir / "gsm8k_replies.jsonl").open(encoding="utf-8")):
        answer = rows[line["row"]].answer
        verdicts[final_answer(line["reply"], answer, {CLOSING}) == answer, line["correct"]] += 1
    assert verdicts == {(True, True): 286 + 458, (False, False): 2638 - 286 - 458}
