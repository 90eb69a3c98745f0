"""The tables as LaTeX: their names, their text, and what pdflatex makes of them."""

import re
import shutil
import subprocess

import pytest

from helpers.activation_logs import write
from helpers.made_up import BASELINES, stored, study
from helpers.reports import read_report, report_of
from icl_tasks.analysis.caveats import CAVEATS, Caveats
from icl_tasks.errors import IclError
from icl_tasks.report.document import Cell, Fold, Section, Table
from icl_tasks.report.latex import as_latex, escaped, named_tables
from icl_tasks.report.wording import number

NAMES = [
    *("[draft] a", "*star", "(old) b", r"50% & #1 $x^2$ ~a_b {c} \end", '<a|b> "c" !`d --e'),
    *("Zürich Łódź ą þ «x»", "η=0.1 ±2", "模型 модель 🙂", "two\n\nlines", "x" * 150),
]

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")


def compiled(folder, body, preamble=r"\usepackage{booktabs,graphicx}", options=""):
    """Returns pdflatex's log."""
    paper = rf"\documentclass[{options}]{{article}}{preamble}\begin{{document}}"
    (folder / "paper.tex").write_text(f"{paper}\n{body}\n\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"]
    ended = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    log = (folder / "paper.log").read_text(errors="replace")
    assert ended.returncode == 0, log[-2000:]
    return log


def table_of(*rows, title="Title", headers=("Model", "Score")):
    return Table(title, headers, rows)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    runs, site = tmp_path_factory.mktemp("runs"), tmp_path_factory.mktemp("site")
    for name in NAMES:
        stored(runs, study(BASELINES, ["sst2", "rte"], model=name, n=20, k_used=9))
    for setting, right in (("zsl", "0111"), ("icl", "1111"), ("ft", "1001")):
        write(runs / "logs", setting, right)
    read_report([runs]).write(site)
    return site


def test_every_table_on_the_page_links_a_file_of_its_own(site):
    page = (site / "index.html").read_text(encoding="utf-8")
    links = re.findall(r'href="tables/([^"]+)"', page)
    assert len(links) == page.count("<table")
    assert sorted(links) == sorted(path.name for path in (site / "tables").iterdir())
    assert all(re.fullmatch(r"[a-z0-9-]+\.tex", link) for link in links)
    assert "summary-classification-macro-f1.tex" in links


@needs_latex
@pytest.mark.parametrize("options", ["onecolumn", "twocolumn"])
def test_a_report_compiles_and_fits(site, options):
    inputs = (rf"\input{{tables/{path.name}}}" for path in sorted((site / "tables").iterdir()))
    log = compiled(site, "\n".join(inputs), options=options)
    assert not re.findall("Overfull.*|Missing character.*", log)


@needs_latex
def test_a_table_compiles_in_a_float_with_booktabs_alone(tmp_path):
    marked = Cell("a", caveats=Caveats(dict.fromkeys(CAVEATS, ("s_2",)), ["s_2", "mr"]))
    rows = [(cell, number("-1.0 ± 0.2")) for cell in (*map(Cell, NAMES), marked)]
    (tmp_path / "t.tex").write_text(as_latex(table_of(*rows)), encoding="utf-8")
    body = r"\begin{table}\caption{Mine}\input{t}\end{table}"
    assert "Missing character" not in compiled(tmp_path, body, r"\usepackage{booktabs}")


@needs_latex
def test_a_wide_and_long_table_is_set_in_blocks_and_loses_no_cell(tmp_path):
    rows = [
        (Cell(f"row{r}"), *(Cell(f"{r}.{c:02}", "-10.0 to +10.0", "number") for c in range(20)))
        for r in range(50)
    ]
    text = as_latex(table_of(*rows, headers=("Model", *["Half of the labels correct"] * 20)))
    assert sorted(re.findall(r"& (\d+\.\d\d) ", text)) == sorted(
        cell.text for row in rows for cell in row[1:]
    )
    assert "Overfull" not in compiled(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("-1.5 to +2.0 ± 3", r"$-$1.5 to +2.0 $\pm$ 3"),
        ("pythia-160m --x", "pythia-160m -{}-x"),
        ("[a] *", "{[}a{]} {*}"),
        ("<|>", r"\textless{}\textbar{}\textgreater{}"),
        (r"\a_{%}", r"\textbackslash{}a\_\{\%\}"),
        ("e\N{COMBINING ACUTE ACCENT}中", r"é\iclchar{中}{T1}{4E2D}{[U+4E2D]}"),
    ],
)
def test_text_stays_text(text, written):
    assert escaped(text) == written


def test_a_caveat_goes_with_its_number_into_the_paper():
    marked = [
        Cell(name, caveats=Caveats({"one_class": [on]}, ["mr", "sst2"]))
        for name, on in (("a", "mr"), ("b", "sst2"))
    ]
    text = as_latex(table_of(*((cell, number("33.3")) for cell in marked)))
    assert r"a\textsuperscript{$\diamond$} & 33.3 \\" in text
    assert r"\textsuperscript{$\diamond$}The model predicts one class" in text
    assert "That is so on mr (a); on sst2 (b)." in text
    assert "*" not in "".join(caveat.symbol for caveat in CAVEATS.values())


def names_of(*models):
    folds = [Fold(model, [table_of(title="k = 4")]) for model in models]
    tables = named_tables([Section("effects", "", "", folds)])
    return {model: table.name for model, table in zip(models, tables, strict=True)}


def test_a_name_never_passes_to_another_table():
    models = ["org/A", "org-a", "模型", "модель", "x" * 300, "x" * 301, "gpt2"]
    together = names_of(*models)
    assert together == names_of(*reversed(models))
    assert len(set(together.values())) == len(models)
    assert together["gpt2"] == "effects-gpt2-k4"
    for model in models:
        others = {name for other, name in together.items() if other != model}
        assert names_of(model)[model] not in others


def test_stale_tables_go_and_the_users_stay(tmp_path):
    tables = tmp_path / "tables"
    report_of(study(model="old")).write(tmp_path)
    shutil.copy(tables / "scores-old.tex", tables / "kept.tex")
    (tables / "scores-mine.tex").write_text("mine")
    written = report_of(study(model="new")).write(tmp_path)
    left = {f"tables/{path.name}" for path in tables.iterdir()} - {*written}
    assert left == {"tables/kept.tex", "tables/scores-mine.tex"}
    with pytest.raises(IclError, match="was not written by icl-eval report"):
        report_of(study(model="mine")).write(tmp_path)
