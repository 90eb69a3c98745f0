"""Follows docs/tutorial.md block by block, as it is written.

Tiny models lie in folders with the names of its models, and so are loaded in their place.
"""

import contextlib
import io
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pandas as pd
import pytest

from helpers import ROOT
from helpers.plugins import forgotten_afterwards
from helpers.support import save, tiny_model, train_tokenizer
from icl_tasks.cli.main import app

PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"(?:Save this as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", PAGE, re.DOTALL)
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>\n{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>\n{% endif %}"
)


def shell(line):
    """Runs one command. Those in Python run in this process, which saves their imports."""
    words = shlex.split(line)
    match words:
        case ["cd", folder]:
            os.chdir(folder)
        case ["export", assignment]:
            os.environ.update([assignment.split("=")])
        case ["python", script, *arguments]:
            with patch.object(sys, "argv", [script, *arguments]):
                runpy.run_path(script, run_name="__main__")
        case ["icl-eval", *arguments]:
            assert not app(arguments, standalone_mode=False), line
        case ["pdflatex", *_] if not shutil.which("pdflatex"):
            pass
        case _:
            subprocess.run(words, check=True)


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """What a reader has at the end: a folder, the printed text and the Python variables."""
    clone, tokenizer = tmp_path_factory.mktemp("clone"), train_tokenizer()
    models = shutil.copytree(ROOT / "examples", clone / "examples") / "tutorial/HuggingFaceTB"
    save(models / "SmolLM2-135M", tiny_model(seed=0), tokenizer)
    tokenizer.chat_template = TEMPLATE
    save(models / "SmolLM2-135M-Instruct", tiny_model(seed=1), tokenizer)
    variables = {}
    with (
        contextlib.chdir(clone),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        patch.dict(os.environ),
        forgotten_afterwards(clone),
    ):
        for file, language, text in BLOCKS:
            if file:
                Path(file).write_text(text, encoding="utf-8")
            elif language == "python":
                exec(text, variables)
            elif language == "sh":
                for line in text.replace("\\\n", "").splitlines():
                    shell(line)
    return SimpleNamespace(folder=clone / "my-study", printed=printed.getvalue(), **variables)


def test_the_page_quotes_the_files_and_the_prompt(reader):
    tickets, reviews, prompt = (text for _, language, text in BLOCKS if language == "text")
    assert (reader.folder / "tickets.csv").read_text().startswith(tickets)
    assert (reader.folder / "reviews.csv").read_text().startswith(reviews)
    assert prompt in reader.printed


def test_every_model_runs_both_files_and_the_own_variant(reader):
    scores = reader.results.scores
    assert len(scores) == 24
    assert dict(scores.groupby("dataset").examples.max()) == {"reviews": 24, "tickets": 30}
    own = reader.results.effects.query("first == 'shuffled_words' and second == 'gold_labels'")
    assert sorted(own.model) == ["Base", "Instruct", "Instruct (chat)"]


def test_the_table_has_the_effects_of_the_dataframe(reader):
    table = (reader.folder / "site/tables/summary-classification-macro-f1.tex").read_text()
    effects = reader.results.effects.query("first == 'gold_labels' and second == 'random_labels'")
    assert len(effects) == 3
    for estimate in effects.estimate:
        assert f"{100 * estimate:+.1f}" in table.replace("$", "")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")
def test_the_paper_compiles_and_fits(reader):
    log = (reader.folder / "paper.log").read_text(errors="replace")
    assert "Output written on paper.pdf" in log
    assert not re.findall("Overfull.*|Missing character.*", log)


def test_the_figure_follows_three_checkpoints_that_differ(reader):
    site = reader.folder / "steps-site"
    assert (site / "figures/step_1.pdf").read_bytes().startswith(b"%PDF")
    (history,) = json.loads((site / "report.json").read_text())["history"]
    assert [stage["at"] for stage in history["scores"]["gold_labels"]["stages"]] == [0, 8, 16]
    assert (
        pd.read_csv(site / "scores.csv").query("variant == 'gold_labels'").log_loss.nunique() == 3
    )


def test_three_lines_find_each_disagreement_with_its_text(reader):
    """The working directory has changed since `load`, whose predictions are read only now."""
    rows, keys = reader.results.predictions, ["model", "dataset", "settings", "seed", "example"]
    gold, random = (rows[rows.variant == name] for name in ("gold_labels", "random_labels"))
    expected = gold.merge(random, on=keys).query("prediction_x != prediction_y")
    found = reader.disagree.index.to_frame()
    assert 0 < len(found) < len(gold)
    assert sorted(found[keys].to_numpy().tolist()) == sorted(expected[keys].to_numpy().tolist())
    reviews = pd.read_csv(reader.folder / "reviews.csv").review
    assert found.text.isin(reviews).equals(found.dataset == "reviews")
    assert reader.disagree.probabilities.map(sum).to_numpy() == pytest.approx(1)
