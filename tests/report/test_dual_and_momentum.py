"""The tables and the figure of the dual metrics and of the twins, and how tables are printed."""

from dataclasses import replace

import pytest

from helpers.activation_logs import MODEL, write
from helpers.reports import read_report
from icl_tasks.analysis.dual import analyse
from icl_tasks.experiments.dual import log as logs
from icl_tasks.experiments.dual.section import by_layer_figure, dual_json, dual_tables
from icl_tasks.experiments.momentum import MomentumResults, momentum_tables
from icl_tasks.report.plotter import draw
from icl_tasks.report.terminal import print_parts


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_the_tables_tell_of_half_precision(dtype, tmp_path):
    for setting in ("zsl", "icl", "ft"):
        write(tmp_path, setting, model=MODEL | {"dtype": dtype})
    (note,) = dual_tables(analyse(tmp_path))[0].notes
    assert ("add dtype=float32" in note) == (dtype != "float32")


def test_the_plot_draws_no_line_at_zero_for_an_undefined_metric(tmp_path):
    for setting in ("zsl", "icl", "ft"):
        write(tmp_path, setting)
    (result,) = analyse(tmp_path)
    undefined = dict.fromkeys(("kendall", "kendall_random"), (None, None))
    first, _, last = draw(
        by_layer_figure("x", [replace(result, by_layer=result.by_layer | undefined)])
    ).axes
    assert [text.get_text() for text in (*first.texts, *last.texts)] == ["undefined"]
    assert first.lines
    assert not last.lines


def test_cells_give_the_mean_and_the_spread_over_seeds():
    row = {"measure": "mr", "eta": 0.5, "plain": [0.5, 0.6], "momentum": [0.52, 0.66]}
    alone = row | {"plain": [20], "momentum": [19.5]}
    results = MomentumResults(
        seeds=[0, 1], settings={}, perplexity=[alone], accuracy=[row | {"interval": [-0.01, 0.09]}]
    )
    rows = [table.rows[0][2:] for table in momentum_tables(results)]
    assert [tuple(cell.text for cell in row) for row in rows] == [
        ("20.00", "19.50", "-0.50"),
        ("55.0 ± 7.1", "59.0 ± 9.9", "+4.0 ± 2.8", "-1.0 to +9.0"),
    ]


@pytest.mark.parametrize("width", [30, 50, 80])
def test_a_narrow_terminal_cuts_no_number_and_no_name(width, tmp_path, monkeypatch, capsys):
    for setting in ("zsl", "icl", "ft"):
        write(tmp_path, setting)
    tables = dual_tables(analyse(tmp_path))
    monkeypatch.setenv("COLUMNS", str(width))
    for table in tables:
        print_parts([table])
        printed = capsys.readouterr().out
        assert all(c.text in printed and c.detail in printed for c in table.rows[0])


def test_what_gets_published_has_no_folder_of_the_user(tmp_path):
    for setting in ("zsl", "icl", "ft"):
        write(tmp_path, setting, model=MODEL | {"name": "/home/someone/models/out/best"})
    assert [log["model"] for log in read_report([tmp_path]).dual] == ["out/best"]
    assert "someone" not in dual_json(analyse(tmp_path))


def test_a_report_opens_each_log_once(tmp_path, monkeypatch):
    for setting in ("zsl", "icl", "ft"):
        write(tmp_path, setting)
    opened, open_log = [], logs.open_log
    monkeypatch.setattr(logs, "open_log", lambda path: opened.append(path) or open_log(path))
    assert len(read_report([tmp_path]).dual) == 1
    assert [path.name for path in opened] == ["zsl", "icl", "ft"]


def test_the_table_gives_the_denominator_and_flags_a_harmful_finetuning(tmp_path, capsys):
    for dataset, ft in (("cb", "10000"), ("mr", "11100"), ("sst2", "00111")):
        for setting, right in (("zsl", "00111"), ("icl", "10111"), ("ft", ft)):
            write(tmp_path, setting, right, dataset, seeds=(1, 2, 3))
    table = dual_tables(analyse(tmp_path))[1]
    rows = {c[0].text: (c[0].detail, c[-2].text, c[-1].text) for c in table.rows}
    assert rows == {
        "cb": ("FT lowered accuracy", "1.000", "3"),
        "mr": ("", "0.500", "6"),
        "sst2": ("", "n/a", "0"),
        "Mean": ("", "n/a", ""),
    }
    print_parts([table])
    assert "Finetuning lowered accuracy on cb, so" in capsys.readouterr().out


def test_the_title_names_ablated_heads(tmp_path):
    for setting in ("zsl", "icl", "ft"):
        write(tmp_path, setting, model=MODEL | {"ablated_heads": "L1H0", "ablation": "mean"})
    assert dual_tables(analyse(tmp_path))[0].title == f"{MODEL['name']}, mean ablation of L1H0"
