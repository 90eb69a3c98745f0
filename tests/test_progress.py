import io
import sys
from contextlib import redirect_stderr

import pytest
from tqdm import tqdm

from icl_tasks.progress import progress, thinned


def test_a_log_gets_a_plain_line_every_half_minute(clock, capsys):
    for _ in progress("Scoring", range(100)):
        clock.now += 1
    assert capsys.readouterr().err == (
        "Scoring: 30% (30 of 100) in 00:30, about 01:10 left\n"
        "Scoring: 60% (60 of 100) in 01:00, about 00:40 left\n"
        "Scoring: 90% (90 of 100) in 01:30, about 00:10 left\n"
    )


@pytest.mark.parametrize(("title", "total"), [("Scoring", 29), ("Scoring", 0), (None, 100)])
def test_short_or_untitled_work_adds_no_line(clock, capsys, title, total):
    with progress(title, total=total) as bar:
        for _ in range(total):
            clock.now += 1
            bar.update()
    assert capsys.readouterr().err == ""


def test_many_short_bars_within_a_long_one_leave_only_its_lines(clock, capsys):
    for _ in progress("Searching", range(3)):
        for _ in progress("Finetuning", range(20)):
            clock.now += 1
    assert capsys.readouterr().err == "Searching: 67% (2 of 3) in 00:40, about 00:20 left\n"


def test_the_bars_of_others_are_thinned_and_their_text_is_kept(clock, capsys):
    with redirect_stderr(thinned(sys.stderr)):
        for step in tqdm(range(40), desc="Theirs"):
            clock.now += 1
            if step == 5:
                print("A warning", file=sys.stderr)
    warning, line, end = capsys.readouterr().err.split("\n")
    assert (warning, end) == ("A warning", "")
    assert line.startswith("Theirs:  75%")


def test_a_terminal_gets_a_bar_at_once():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    with redirect_stderr(Terminal()) as terminal:
        list(progress("Scoring", range(3)))
    assert terminal.getvalue().startswith("\rScoring:   0%|")
