"""`icl-eval heads`, and the file that it stores."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from helpers.support import DEVICE
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError
from icl_tasks.experiments.induction import FILE_NAME, heads_figure, heads_text, read_heads
from icl_tasks.report.plotter import draw
from icl_tasks.results.reading import read_results
from model_adapters.hf_icl import SharedPrefixLM


def heads(tiny, *flags):
    arguments = ["heads", "--model_args", f"pretrained={tiny}", *flags]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_json_is_all_that_is_printed_and_the_table_ranks_it(tiny):
    scores = SharedPrefixLM(tiny, device=DEVICE).induction_scores()
    assert json.loads(heads(tiny, "--json")) == {"induction": scores}
    listed = [line.split() for line in heads(tiny, "--top", "3").splitlines()]
    rows = [row for row in listed if len(row) == 2 and row[0].startswith("L")]
    assert [score for _, score in rows] == [f"{s:.3f}" for s in sorted(np.ravel(scores))[:-4:-1]]
    assert all(score == f"{scores[int(name[1])][int(name[3])]:.3f}" for name, score in rows)


def test_the_scores_are_stored_beside_the_model_s_results(tiny, tmp_path):
    flags = ["--output_path", str(tmp_path), "--name", "mine"]
    printed = json.loads(heads(tiny, "--json", *flags))
    study = [
        "--datasets",
        "sample",
        "--variants",
        "no_demos",
        "--methods",
        "direct",
        "--limit",
        "1",
    ]
    CliRunner().invoke(app, ["run", "--model_args", f"pretrained={tiny}", *study, *flags])
    (stored,), (result,) = read_heads([tmp_path, tmp_path]), read_results([tmp_path])
    assert stored.induction == printed["induction"]
    assert (stored.model, stored.model_identity) == (result.model, result.model_identity)
    assert (result.source.parent / "figures/induction.svg").is_file()


def test_the_heat_map_has_a_row_for_each_layer():
    grid = [[0.05, 1.0, 0.5], [0.19, 0.0, 0.93]]
    assert heads_text(grid).splitlines()[1:] == ["Head  0 1 2", "L0    . 9 5", "L1    1 . 9"]
    (cells,) = draw(heads_figure({"m": grid})).axes[0].collections
    assert (cells.get_array().tolist(), cells.get_clim()) == (grid, (0, 1))


def test_layers_keep_their_numbers_where_some_have_fewer_heads_or_none():
    scores = [[], [0.5], [], [0.1, 0.9]]
    assert heads_text(scores).splitlines()[1:] == ["Head  0 1", "L1    5", "L3    1 9"]
    (cells,) = draw(heads_figure({"m": scores})).axes[0].collections
    assert cells.get_array().tolist() == [[None, None], [0.5, None], [None, None], [0.1, 0.9]]
    assert cells.cmap.get_bad().tolist() == [0.8, 0.8, 0.8, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 3}, "Upgrade"), ({"induction": [[], []]}, "no layer has")],
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, change, message):
    content = {"version": 1, "model": "m", "model_identity": {}, "induction": [[0.1]]} | change
    (tmp_path / FILE_NAME).write_text(json.dumps(content))
    with pytest.raises(IclError, match=f"{FILE_NAME}.*{message}"):
        read_heads([tmp_path])
