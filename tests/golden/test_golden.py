"""All that `report`, `load` and `check` say of made-up results equals the files beside this one.

After a change that is meant, write them again and read their diff:
`PYTHONPATH=tests python tests/golden/test_golden.py`.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

import icl_tasks
from helpers import golden_inputs as inputs
from icl_tasks.cli.main import app

HERE = Path(__file__).parent
CASES = ("variants", "choices", "history", "mechanisms", "flags", "gate")
FLAGS = "--models a,b --rename b=Base --reference Base --metric acc"
THRESHOLDS = "thresholds: [{task: 'icl_gold_labels_*', at_least: 0.6}, {task: x, at_least: 0}]"
_LONG_NUMBER = re.compile(r"(-?\d+\.\d{7,}|-?\d[\d.]*e-\d+)")


def command(*words):
    return CliRunner().invoke(
        app, [*map(str, words)], catch_exceptions=False, env={"COLUMNS": "100"}
    )


def outputs(case, folder):
    """The text of each golden file of a case."""
    runs, site = folder / "runs", folder / "site"
    if case == "gate":
        new, old = inputs.gate()
        (folder / "least.yaml").write_text(THRESHOLDS)
        flags = "--baseline", inputs.write(folder / "old", old), "--thresholds"
        return {
            "check.md": command(
                "check", inputs.write(runs, new), *flags, folder / "least.yaml"
            ).stdout
        }
    inputs.write(runs, getattr(inputs, "variants" if case == "flags" else case)())
    if case == "mechanisms":
        inputs.write_other_files(runs)
    printed = command("report", runs, "--output_path", site, *FLAGS.split() * (case == "flags"))
    lines = printed.stdout.replace(str(site), "site").splitlines()
    texts = {"terminal.txt": "".join(line.rstrip() + "\n" for line in lines)}
    if case == "flags":
        return texts
    texts |= {p.name: p.read_text("utf-8") for p in site.iterdir() if p.suffix in (".md", ".csv")}
    texts["report.json"] = _entry_by_entry(json.loads((site / "report.json").read_text()))
    tables = sorted(site.glob("tables/*"))
    texts["tables.tex"] = "".join(path.read_text("utf-8") for path in tables)
    texts["figures.txt"] = "".join(f"{path.name}\n" for path in sorted(site.glob("figures/*")))
    results = icl_tasks.load(runs)
    for name in ("effects", "effects_by_dataset", "comparisons"):
        texts[f"{name}.csv"] = getattr(results, name).round(9).to_csv(index=False)
    return texts


def _entry_by_entry(report):
    """JSON with a line for each entry of a section, which keeps the file and its diffs short."""

    def lines(value, depth):
        if depth and isinstance(value, dict):
            pairs = (f'"{key}": {lines(value[key], depth - 1)}' for key in sorted(value))
            return "{\n" + ",\n".join(pairs) + "\n}"
        if isinstance(value, list) and value:
            return "[\n" + ",\n".join(json.dumps(item, sort_keys=True) for item in value) + "\n]"
        return json.dumps(value, sort_keys=True)

    return lines(report, 2) + "\n"


@pytest.mark.parametrize("case", CASES)
def test_the_outputs_are_the_golden_ones(case, tmp_path):
    texts = outputs(case, tmp_path)
    assert sorted(texts) == sorted(path.name for path in (HERE / case).iterdir())
    for name, text in texts.items():
        golden = (HERE / case / name).read_text("utf-8")
        for number, lines in enumerate(zip(text.split("\n"), golden.split("\n"), strict=True), 1):
            now, before = map(_LONG_NUMBER.split, lines)
            assert now[::2] == before[::2], f"{case}/{name}:{number}"
            # Both are rounded to nine places, so they may be one unit of the last apart.
            expected = pytest.approx([*map(float, before[1::2])], abs=1.001e-9, rel=0)
            assert [*map(float, now[1::2])] == expected, f"{case}/{name}:{number}"


if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            (HERE / case).mkdir(exist_ok=True)
            for name, text in outputs(case, Path(scratch)).items():
                (HERE / case / name).write_text(text, "utf-8")
