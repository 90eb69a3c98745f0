"""Tables in a terminal."""

import pytest

from icl_tasks.analysis.caveats import CAVEATS, Caveats
from icl_tasks.report.document import Cell, Table
from icl_tasks.report.terminal import print_parts

NAMES = ["HuggingFaceTB/SmolLM2-135M-Instruct", "icl_manual_random_labels_financial_phrasebank"]


@pytest.mark.parametrize("width", [30, 60, 80])
def test_no_name_number_or_word_is_broken(width, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", str(width))
    caveats = Caveats(dict.fromkeys([*CAVEATS][:2], ("country_capital",)), ["country_capital", "x"])
    number = Cell("50.0", "-10.0 to +20.0", "number", caveats)
    rows = [(Cell(name), number, number, Cell("not distinguishable")) for name in NAMES]
    print_parts([Table("Scores", ("Model", "Gold", "Random", "Reading"), rows, [" ".join(NAMES)])])
    printed = capsys.readouterr().out
    assert [printed.count(name) for name in NAMES] == [2, 2]
    assert (printed.count("-10.0 to +20.0"), printed.count("distinguishable")) == (4, 2)
    assert printed.count("country_capital") == 8


def test_a_table_that_can_fit_does(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "60")
    rows = [(Cell(NAMES[0], "direct, k = 16, 26 datasets " * 3), Cell("it has no result " * 5))]
    print_parts([Table("Scores", ("Model", "Why"), rows)])
    assert max(map(len, capsys.readouterr().out.splitlines())) <= 60
