"""Tables in a terminal."""

from icl_tasks.report.caveats import CAVEATS
from icl_tasks.report.document import Cell, ReportTable, Row
from icl_tasks.report.terminal import print_parts


def test_caveats_below_numbers_break_no_word(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "40")
    number = Cell("50.0", style="number", caveats=dict.fromkeys([*CAVEATS][:2], ()))
    row = Row((Cell("country_capital"), number, number, Cell("not distinguishable")))
    print_parts([ReportTable("Scores", ("Dataset", "Gold", "Random", "Reading"), [row])])
    assert {"country_capital", "distinguishable"} <= set(capsys.readouterr().out.split())
