import pytest

from icl_tasks.data.example import fingerprint
from icl_tasks.data.worked import is_worked, solution


def test_a_text_gives_its_steps_and_its_final_answer():
    text = "She has 2 + 3 = <<2+3=5>>5 hats.\r\n\r\n  So 5 * 2 = $<<5*2=10>>10.\n#### 10\n"
    read = solution("How much?", text)
    assert (read.steps, read.answer) == (("She has 2 + 3 = 5 hats.", "So 5 * 2 = $10."), "10")
    assert is_worked(text)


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
