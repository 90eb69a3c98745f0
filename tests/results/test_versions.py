"""Which results on a user's file are of its current version."""

from dataclasses import replace

import pytest

from helpers.stored import made_up
from icl_tasks.results.paths import location_of
from icl_tasks.results.reading import read_results
from icl_tasks.results.store import SUFFIX, write_file


@pytest.fixture
def superseded(tmp_path):
    """Stores a result for each record, the oldest first, and says which of them are superseded."""

    def superseded(*records):
        for day, record in enumerate(records, start=1):
            fields = {"dataset": "custom", "icl_data": "a.csv", "pool_sha256": f"day {day}"}
            result = made_up([[1, 0], [0, 1]], **fields | record)
            result = replace(result, task=f"{result.task}_{result.record.method}")
            write_file(tmp_path / "runs" / "model" / f"{day}{SUFFIX}", result, day)
        results = sorted(read_results([tmp_path]), key=lambda result: result.finished)
        return [result.superseded for result in results]

    return superseded


def at(location):
    return {"locations": {"icl_data": location}}


@pytest.mark.parametrize(
    "later",
    [
        {},
        {"icl_encoding": "cp1250"},
        {"dataset_name": "a"},  # format 1 has no name
        {"icl_data": "./a.csv"},
        {"model": "another"},
        {"variant": "random_labels"},
        {"icl_seeds": [7, 8]},
        at("here"),
    ],
    ids=str,
)
def test_other_rows_in_a_file_supersede_its_earlier_results(superseded, later):
    assert superseded({}, later) == [True, False]


@pytest.mark.parametrize(
    "later",
    [
        {"pool_sha256": "day 1", "variant": "random_labels"},
        {"icl_data": "b.csv"},
        {"icl_data": "2025/a.csv"},
        {"icl_eval_data": "b.csv"},
        {"icl_label_column": "topic"},
        {"dataset_name": "february"},
    ],
    ids=str,
)
def test_another_file_or_the_same_rows_supersede_nothing(superseded, later):
    assert superseded({}, later) == [False, False]


def test_a_file_is_known_by_where_it_lay_and_not_by_how_that_was_spelt(superseded, tmp_path):
    assert superseded(at("2024"), at("2025")) == [False, False]
    assert superseded(at("2024"), at("2024") | {"icl_data": "2024/a.csv"}) == [True, False]
    path = str(tmp_path / "a.csv")  # as an earlier release recorded it
    assert superseded({"icl_data": path}, at(location_of(path, tmp_path / "runs"))) == [True, False]


def test_an_edited_corpus_or_template_supersedes_only_what_read_it(superseded):
    rows = {"pool_sha256": "same"}
    corpus = rows | {"variant": "ood", "icl_ood_corpus": "news.txt"}
    edits = [corpus | {"corpus_sha256": text} for text in "ab"]
    edits += [rows | {"variant": "manual", "template_sha256": text} for text in "ab"]
    assert superseded(rows, *edits) == [False, True, False, True, False]


def test_an_edited_template_supersedes_the_variants_that_were_not_run_again(superseded):
    def manual(variant, template, **more):
        return {"pool_sha256": "same", "variant": variant, "template_sha256": template, **more}

    before = [manual("random", "a"), manual("gold", "reversed", method="channel")]
    assert superseded(*before, manual("gold", "b")) == [True, False, False]


def test_shipped_datasets_are_never_superseded(superseded):
    assert superseded(*[{"dataset": "sst2", "icl_data": None}] * 2) == [False, False]
