"""A result on a file that an earlier release misread gives way to the new one."""

import pytest

from helpers.stored import made_up
from icl_tasks.results.misread import without_misread
from icl_tasks.results.store import Stored


def stored(version, **record):
    fields = {"dataset": "custom", "icl_data": "a.csv", "pool_sha256": f"read by {version}"}
    return Stored(made_up([[1, 0], [0, 1]], **fields | record), version, version=version)


def versions(*files):
    return [kept.version for kept in without_misread(files)]


def test_the_new_reading_of_a_file_replaces_the_old():
    assert versions(stored(2), stored(3, icl_encoding="cp1250")) == [3]
    assert versions(stored(1), stored(3, dataset_name="a")) == [3]  # format 1 has no name


@pytest.mark.parametrize(
    "other",
    [
        {"pool_sha256": "read by 2"},
        {"icl_data": "b.csv"},
        {"icl_eval_data": "b.csv"},
        {"dataset_name": "february"},
        {"model": "another"},
        {"variant": "random_labels"},
        {"icl_seeds": [7, 8]},
    ],
    ids=str,
)
def test_an_old_result_stays_unless_it_was_run_again_on_other_rows(other):
    assert versions(stored(2), stored(3, **other)) == [2, 3]


def test_shipped_datasets_and_new_results_all_stay():
    assert versions(*(stored(v, dataset="sst2", icl_data=None) for v in (2, 3))) == [2, 3]
    assert versions(stored(3), stored(3, pool_sha256="edited")) == [3, 3]
