"""A new variant, method or setting reaches the report with no edit there."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

from helpers.made_up import result, study
from helpers.reports import legend, report_of
from icl_tasks.analysis.contrasts import CONTRASTS, Contrast
from icl_tasks.experiments.variant_figures import FIGURES, FigureSpec
from icl_tasks.protocol.method import METHODS, method_of
from icl_tasks.protocol.variants import VARIANTS, Variant
from icl_tasks.report.figure import COLOURS


def effects(report):
    return {
        (model.model, model.method, name): round(100 * measured.effect.average.mean)
        for model in report.models
        for name, measured in model.effects.items()
    }


def test_one_row_gives_a_figure_and_an_effect_against_its_baseline(monkeypatch):
    row = Variant("Words in reverse", label="Backwards", baseline="random_words")
    monkeypatch.setitem(VARIANTS, "scratch", row)
    report = report_of([*study(), result("random_words", 0.4), result("scratch", 0.7)])
    axes = report.axes("variant_scratch")
    assert legend(axes)[-3:] == ["Random words", "Backwards", "Chance"]
    assert len({tuple(colour) for colour in axes[0].collections[0].get_facecolor()}) == 5
    assert effects(report)["m", "direct", "scratch_vs_random_words"] == 30
    files = report.files
    assert b"Backwards" in files["figures/variant_scratch.svg"]
    assert "| Backwards (scratch - random_words; sst2) | +30.0 (" in files["report.md"]


@pytest.mark.parametrize("baseline", [None, "scratch", "absent"])
def test_a_variant_without_a_baseline_to_pair_is_drawn_and_has_no_effect(baseline, monkeypatch):
    monkeypatch.setitem(VARIANTS, "scratch", Variant("Alone", baseline=baseline))
    report = report_of([*study(), result("scratch")])
    assert "scratch" in legend(report.axes("variant_scratch"))
    assert effects(report) == effects(report_of(study()))


@pytest.mark.parametrize("known", [True, False])
def test_a_variant_without_demonstrations_goes_with_any_k_and_seeds(known, monkeypatch):
    if known:
        monkeypatch.setitem(VARIANTS, "bare", Variant("No examples", uses_demos=False))
    report = report_of([*study(), result("bare", 0.3, k=0, icl_seeds=[100])])
    assert effects(report)["m", "direct", "bare_vs_gold_labels"] == -50
    assert [model.k for model in report.models] == [16]


@pytest.mark.parametrize("name", ["labels", "chance", "sensitivity", "main"])
def test_an_unknown_variant_is_shown_and_displaces_nothing(name):
    usual, report = report_of(study()), report_of([*study(), result(name, 0.9)])
    (added,) = effects(report).items() - effects(usual).items()
    assert added[1] == 10
    assert effects(usual).items() < effects(report).items()
    assert report.experiments["main"] == usual.experiments["main"]
    assert legend(report.axes([*report.experiments][-1]))[-2].startswith(name)


def test_the_names_of_variants_stay_text(tmp_path):
    names = ['_../"><b id=x>$a$|*\x1b', "Case", "case"]
    report_of([result(), *map(result, names)]).write(tmp_path)
    figures = sorted(tmp_path.glob("figures/variant_*.svg"))
    assert len({path.name.lower() for path in figures}) == len(names)
    shown = "".join(
        text for path in figures for text in ElementTree.parse(path).getroot().itertext()
    )
    assert names[0].replace("\x1b", "\\x1b") in shown
    for page in ("index.html", "report.md"):
        text = (tmp_path / page).read_text()
        assert "<b id=x>" not in text
        assert "\x1b" not in text

    (copy := tmp_path / "figures/variant_case_copy.svg").write_bytes(figures[-1].read_bytes())
    report_of([result()]).write(tmp_path)
    assert list(tmp_path.glob("figures/variant_*")) == [copy]


def test_rows_of_the_report_s_own_tables_still_count(monkeypatch):
    spec = FigureSpec("Mine", "Does it?", ("scratch", "other"), ("gold_labels",))
    monkeypatch.setitem(FIGURES, "mine", spec)
    monkeypatch.setitem(COLOURS, "scratch", "#123456")
    monkeypatch.setitem(CONTRASTS, "cost", Contrast("Cost", "Its price", "gold_labels", "scratch"))
    report = report_of([result(), result("scratch", 0.5), result("other")])
    assert list(report.experiments) == ["main", "mine"]
    assert b"#123456" in report.files["figures/mine.svg"]
    assert "| Cost (gold_labels - scratch; sst2) | +30.0 (" in report.files["report.md"]


def test_each_method_is_a_series_and_a_board_of_its_own(monkeypatch):
    monkeypatch.setitem(METHODS, "third", method_of("direct"))
    methods = ["direct", "channel", "third"]
    results = [
        replace(found, task=f"{found.task}_{method}")
        for method in methods
        for found in (*study(model="a", method=method), *study(model="b", method=method))
    ]
    report = report_of(results)
    assert [(b.method, len(b.places)) for b in report.leaderboard.boards] == [
        (m, 2) for m in methods
    ]
    assert effects(report)["b", "third", "labels"] == 20
    assert {row["log_loss"] for row in report.scores} == {None}


@pytest.mark.parametrize("datasets", [["sst2"], ["sst2", "mr", "rte"]])
def test_a_selector_names_its_series_however_many_runs_it_has(datasets):
    chosen = study({"gold_labels": 0.9, "random_labels": 0.3}, datasets, icl_select="bm25")
    found = effects(report_of([*study(), *chosen]))
    assert {key[0]: value for key, value in found.items() if key[2] == "labels"} == {
        "m": 20,
        "m (icl_select=bm25)": 60,
    }
    assert found["m (icl_select=bm25)", "direct", "demonstrations"] == 40
