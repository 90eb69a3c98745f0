"""A grown result is one result, whose parts only pair it. A superseded one enters nothing."""

from dataclasses import replace

from helpers.made_up import BASELINES, SEEDS, result, study, versions
from helpers.reports import report_of

TEN = [*SEEDS, 1, 2, 3, 4, 5]
BOTH = {"gold_labels": 0.8, "random_labels": 0.6}


def grown(variants=BOTH, model="a", **size):
    """Results that were first asked for with five seeds and 100 examples."""
    pairs = zip(study(variants, model=model, **size), study(variants, model=model), strict=True)
    return [replace(whole, parts=(part,)) for whole, part in pairs]


def test_a_grown_model_is_shown_once_and_compared_on_the_seeds_that_the_other_has():
    made = report_of([*grown(icl_seeds=TEN), *study(BOTH, model="b")])
    assert [(model.model[0], model.seeds) for model in made.models] == [("a", 10), ("b", 5)]
    assert len(made.rows("summary")) == len(made.experiments.main[0].clusters) == 2
    small = report_of([*study(BOTH, model="a"), *study(BOTH, model="b")])
    (comparison,) = made.comparisons
    assert comparison.effects == small.comparisons[0].effects
    (board,) = made.leaderboard.boards
    assert made.leaderboard.unranked == []
    assert [place.score for place in board.places] == [
        place.score for place in small.leaderboard.boards[0].places
    ]


def test_parts_add_nothing_where_the_whole_results_pair():
    results = [*grown(icl_seeds=TEN), *grown(model="b", icl_seeds=TEN)]
    wholes = [replace(whole, parts=()) for whole in results]
    channel = study(BOTH, model="a", method="channel")
    assert report_of(results + channel).markdown == report_of(wholes + channel).markdown


def test_a_variant_that_did_not_grow_pairs_with_a_part_and_repeats_no_effect():
    made = report_of([*grown(icl_seeds=TEN), result("ood_inputs", 0.5, model="a")])
    by_seeds = {model.seeds: set(model.effects) for model in made.models}
    assert by_seeds == {10: {"labels", "task_recognition"}, 5: {"inputs"}}
    assert len(made.rows("summary")) == len(made.experiments.main[0].clusters) == 1
    assert made.leaderboard == {"boards": [], "unranked": []}


def test_results_pair_on_the_examples_that_they_had_before_they_grew_apart():
    gold = grown({"gold_labels": 0.8}, n=200)
    for other, effect in (
        ([result("no_demos", 0.5, model="a")], "demonstrations"),
        (grown({"random_labels": 0.6}, n=400), "labels"),
    ):
        effects = report_of(gold + other).frames.effects.set_index("effect")
        assert effects.examples[effect] == 100


def test_an_earlier_version_of_a_file_is_not_counted_as_a_dataset():
    def tickets(version):
        return study(BASELINES, ["custom"], dataset_name="tickets", evaluation_sha256=version)

    made = report_of([*(replace(r, superseded=True) for r in tickets("1")), *tickets("2")])
    assert "1 model, 1 dataset, 6 results." in made.markdown
    assert set(made.frames.effects_by_dataset.dataset) == {"tickets"}


def test_a_release_with_only_superseded_results_is_no_end_of_a_history():
    releases = versions([study()] * 6, [f"o/v{n}" for n in range(6)], range(6), "mine")
    made = report_of([replace(r, superseded=r.model == "mine@v0") for r in releases])
    assert [cluster.model for cluster in made.experiments.main[0].clusters] == [
        "mine@v1",
        "mine@v5",
    ]
