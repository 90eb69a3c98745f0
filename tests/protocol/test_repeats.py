"""A user's data never shows a query among its own demonstrations."""

from collections import Counter
from dataclasses import replace

import pytest
from numpy.random import RandomState

from helpers.own_files import delimited, items, put
from helpers.support import load_task, write_sst2
from icl_tasks.errors import IclError
from icl_tasks.protocol.variants import VARIANTS, WORKED

K = 12
# Each text is there three times, once in capitals and once with another kind of space.
ROWS = [
    (form.format(n), "ab"[n % 2])
    for form in ("item {}", "ITEM {}", "item\xa0{}")
    for n in range(60)
]
YAML = """
source: {files: {all: rows.csv}}
splits: {pool: all, evaluation: all}
label: {column: label, values: [a, b]}
minimal: {input: "{{ text }}", options: [a, b]}
"""


def text_of(example):
    return " ".join(example.input.lower().split())


def texts(examples):
    return set(map(text_of, examples))


@pytest.fixture
def sources(tmp_path):
    rows = put(tmp_path, "rows.csv", delimited(ROWS))
    return {
        "table": {"icl_data": rows},
        "two tables": {
            "icl_data": rows,
            "icl_eval_data": put(tmp_path, "b.csv", delimited(ROWS[:20])),
        },
        "the same table twice": {"icl_data": rows, "icl_eval_data": rows},
        "yaml": {"icl_data": put(tmp_path, "own.yaml", YAML)},
    }


@pytest.fixture
def set_up(tiny):
    def set_up(task, metadata, k=K):
        loaded = load_task(task, pretrained=tiny, **metadata)
        loaded.set_config("num_fewshot", k)
        return loaded.setup

    return set_up


def trials_of(experiment, count=None):
    return [trial for query in experiment.queries[:count] for trial in experiment.trials(query)]


def shows_its_query(trial):
    return text_of(trial.query) in texts([*trial.selected, *trial.demos])


def as_the_papers_draw(experiment):
    return replace(experiment, dataset=replace(experiment.dataset, allows_repeats=True))


def is_outdated(setup, examples=4):
    return setup.experiment.redraws(examples)


def check_only_the_faulty_draws_change(experiment):
    pairs = list(zip(trials_of(as_the_papers_draw(experiment)), trials_of(experiment), strict=True))
    assert any(shows_its_query(old) for old, _ in pairs)
    for old, new in pairs:
        assert not shows_its_query(new)
        assert new.prompt.k_used == K
        assert shows_its_query(old) or new.requests == old.requests


@pytest.mark.parametrize("source", ["two tables", "the same table twice", "yaml"])
@pytest.mark.parametrize("method", ["", "_channel", "_generate"])
def test_no_method_shows_the_query(set_up, sources, source, method):
    setup = set_up(f"icl_gold_labels_custom{method}", sources[source])
    check_only_the_faulty_draws_change(setup.experiment)


@pytest.mark.parametrize(
    "variant", [name for name, row in VARIANTS.items() if row.uses_demos and row.kinds != WORKED]
)
def test_no_variant_shows_the_query(set_up, sources, tmp_path, variant):
    corpus = put(tmp_path, "corpus.txt", "\n".join(text for text, _ in ROWS))
    setup = set_up(f"icl_{variant}_custom", sources["yaml"] | {"icl_ood_corpus": corpus})
    check_only_the_faulty_draws_change(setup.experiment)


@pytest.mark.parametrize("vary", ["demos", "order", "format"])
def test_a_balanced_draw_stays_balanced(set_up, sources, vary):
    metadata = sources["yaml"] | {"icl_select": "balanced", "icl_vary": vary}
    experiment = set_up("icl_gold_labels_custom", metadata).experiment
    check_only_the_faulty_draws_change(experiment)
    for trial in trials_of(experiment):
        assert Counter(demo.answer for demo in trial.demos) == {"a": K / 2, "b": K / 2}


def test_a_hub_id_hides_its_queries_and_a_shipped_dataset_keeps_its_draws(set_up, tmp_path):
    folder = {"icl_data_dir": write_sst2(tmp_path, [text for text, _ in items()], [0, 1] * 20)}
    own = set_up("icl_gold_labels_custom", folder | {"icl_data": "nyu-mll/glue:sst2"})
    check_only_the_faulty_draws_change(own.experiment)
    shipped = set_up("icl_gold_labels_sst2", folder)
    pool = shipped.experiment.dataset.pool
    for trial in trials_of(shipped.experiment):
        assert trial.demos == [pool[i] for i in RandomState(trial.seed).permutation(40)[:K]]
    assert (is_outdated(own, 40), is_outdated(shipped, 40)) == (True, False)


@pytest.mark.parametrize("source", ["table", "yaml"])
def test_the_rows_of_a_curve_all_differ(set_up, sources, source):
    experiment = set_up("icl_curve_random_labels_custom", sources[source]).experiment
    assert any(map(shows_its_query, trials_of(as_the_papers_draw(experiment), 20)))
    for query in experiment.queries[:20]:
        rows = [trial.query for trial in experiment.trials(query)]
        assert len(texts(rows)) == K
        assert rows[-1].input == query.input


@pytest.mark.parametrize("source", ["table", "two tables", "yaml"])
@pytest.mark.parametrize("select", ["random", "balanced"])
def test_a_task_vector_is_made_and_chosen_without_its_queries(set_up, sources, source, select):
    experiment = set_up(
        "icl_task_vector_custom", sources[source] | {"icl_select": select}
    ).experiment
    for seed in experiment.seeds:
        dummy, _, held_out = experiment.source(seed)
        rows = [*dummy.demos, dummy.query, *held_out]
        assert len(texts(rows)) == len(rows) > K + 1
        assert not texts(rows) & texts(experiment.queries)


@pytest.mark.parametrize("source", ["table", "two tables", "yaml"])
@pytest.mark.parametrize("setting", ["icl", "ft"])
def test_a_dual_task_learns_from_no_query(set_up, sources, source, setting):
    experiment = set_up(f"icl_dual_{setting}_custom", sources[source]).experiment
    demos = texts(demo.example for demo in experiment.demonstrations[1].demos)
    held_out, queries = texts(experiment.held_out(1)), texts(experiment.queries)
    assert len(experiment.demonstrations[1].demos) == K
    assert not (demos | held_out) & queries
    assert not demos & held_out


TASKS = [
    "icl_gold_labels",
    "icl_curve_gold_labels",
    "icl_task_vector",
    "icl_dual_icl",
    "icl_dual_ft",
]


@pytest.mark.parametrize("task", TASKS)
def test_only_results_with_repeats_are_outdated(set_up, sources, tmp_path, task):
    clean = set_up(f"{task}_custom", {"icl_data": put(tmp_path, "a.csv", delimited(ROWS[:60]))})
    now, before = (
        trials_of(e, 4) for e in (clean.experiment, as_the_papers_draw(clean.experiment))
    )
    assert [(t.demos, t.requests, t.shared) for t in now] == [
        (t.demos, t.requests, t.shared) for t in before
    ]
    assert not is_outdated(clean)
    assert is_outdated(set_up(f"{task}_custom", sources["yaml"]), 30)


def test_a_result_that_repeats_did_not_touch_is_not_outdated(set_up, sources):
    setup = set_up("icl_gold_labels_custom", sources["yaml"] | {"icl_seeds": 1}, k=6)
    first = [*map(shows_its_query, trials_of(as_the_papers_draw(setup.experiment)))].index(True)
    assert (is_outdated(setup, first), is_outdated(setup, first + 1)) == (False, True)
    retrieved = set_up("icl_gold_labels_custom", sources["yaml"] | {"icl_select": "bm25"})
    assert not any(map(shows_its_query, trials_of(retrieved.experiment)))
    assert not is_outdated(retrieved, 36)


@pytest.mark.parametrize(
    ("task", "k", "message"),
    [
        ("icl_gold_labels", 178, "without the repeats of .* between 0 and 177"),
        ("icl_curve_gold_labels", 61, "without its repeated inputs, .* between 0 and 60"),
        ("icl_task_vector", 39, "without its repeated inputs and its queries. .* 38 or less"),
        ("icl_dual_icl", 121, "without its queries, .* between 0 and 120"),
    ],
)
def test_too_few_other_rows_are_refused(set_up, sources, task, k, message):
    with pytest.raises(IclError, match=message):
        trials_of(set_up(f"{task}_custom", sources["two tables"], k).experiment, 1)


def test_questions_with_one_stem_and_other_options_are_no_repeats(set_up, tmp_path):
    def write(name, numbers):
        rows = [("Which is true?", f"yes {n}|no {n}", f"yes {n}") for n in numbers]
        return put(tmp_path, name, delimited(rows, ("text", "options", "label")))

    metadata = {
        "icl_data": write("a.csv", range(14)),
        "icl_eval_data": write("b.csv", range(12, 20)),
    }
    for trial in trials_of(set_up("icl_gold_labels_custom", metadata).experiment):
        assert len(trial.demos) == K
        assert trial.query.answer not in {demo.answer for demo in trial.demos}
