"""`icl_select`, `icl_order` and `icl_vary` in whole tasks, and `copy_rate`."""

from collections import Counter

import pytest
from numpy.random import RandomState

from helpers.support import load_task
from icl_tasks.errors import IclError
from icl_tasks.protocol.layout import drawn_style
from icl_tasks.protocol.variants import VARIANTS, WORKED

SEEDS = [5, 6, 7, 8]


@pytest.fixture
def trials(tiny):
    def trials(name="random_labels_sample", query=0, **settings):
        task = load_task(f"icl_{name}", pretrained=tiny, **{"icl_seeds": SEEDS} | settings)
        return task.setup.trials(task.setup.experiment.queries[query])

    return trials


@pytest.mark.parametrize("variant", [n for n, row in VARIANTS.items() if row.kinds != WORKED])
def test_every_variant_takes_a_selector_and_an_order(trials, variant):
    name = f"{variant}_sample"
    drawn, backwards = (trials(name, icl_select="bm25", icl_order=o) for o in ("drawn", "reversed"))
    assert drawn[0].demos == backwards[0].demos[::-1]
    assert drawn[0].selected == backwards[0].selected[::-1]
    assert len(drawn[0].demos) == (16 if VARIANTS[variant].uses_demos else 0)


@pytest.mark.parametrize("variant", ["random_labels", "abstract_labels", "ood_inputs"])
def test_a_seed_changes_only_the_order(trials, variant):
    first, *_ = trials(f"{variant}_sample")
    varied = trials(f"{variant}_sample", icl_vary="order")
    assert all(Counter(trial.demos) == Counter(first.demos) for trial in varied)
    assert {trial.query for trial in varied} == {first.query}
    assert len({tuple(trial.demos) for trial in varied}) == len(SEEDS)


@pytest.mark.parametrize("suffix", ["", "_channel"])
def test_a_seed_changes_only_the_format(run, trials, suffix):
    task = f"icl_random_labels_sample{suffix}"
    output, _ = run(task, {"icl_vary": "format", "icl_seeds": SEEDS})
    formats = output["configs"][task]["metadata"]["formats"]
    assert len(set(formats)) == len(SEEDS)
    first, *_ = trials(task[4:])
    for trial, format in zip(trials(task[4:], icl_vary="format"), formats, strict=True):
        of_input, _, rest = format.partition("{input}")
        of_label, _, lead = rest[1:].partition("{label}")
        halves = [
            [of_input + row.input, of_label + row.answer][:: -1 if suffix else 1]
            for row in (*first.demos, first.query)
        ]
        request = trial.requests[first.query.options.index(first.query.answer)]
        assert "".join(request.arguments) == lead.join(rest[0].join(own) for own in halves)
        assert request.continuation[1:] == (first.query.input if suffix else first.query.answer)


def test_formats_are_drawn_uniformly():
    counts = Counter(drawn_style(RandomState(seed)) for seed in range(4800))
    assert len(counts) == 4 * 4 * 2 * 3
    assert 25 < min(counts.values()) <= max(counts.values()) < 80
    assert all("\n" in drawn_style(RandomState(s), ends_lines=True).lead for s in range(50))


def test_without_demonstrations_only_the_format_varies(trials):
    assert len(trials("no_demos_sample", icl_vary="order")) == 1
    assert len(trials("no_demos_sample", icl_vary="format")) == len(SEEDS)


@pytest.mark.parametrize(("sign", "expected"), [(1, 1), (-1, 0)])
def test_copy_rate(run, sign, expected):
    def by_last_label(pair, _):
        return sign * (pair[0].split("\n\n\n")[-2].split("\n")[-1] == pair[1].strip()) - 2

    task = "icl_random_labels_sample"
    settings = {"icl_select": "bm25", "icl_score": "sum"}
    assert run(task, settings, by_last_label)[0]["results"][task]["copy_rate,none"] == expected


@pytest.mark.parametrize("variant", ["no_demos", "no_labels", "random_words"])
def test_copy_rate_is_absent_where_no_option_is_shown(run, variant):
    task = f"icl_{variant}_sample"
    assert "copy_rate,none" not in run(task)[0]["results"][task]


@pytest.mark.parametrize(
    ("task", "settings", "reason"),
    [
        ("gold_labels", {"icl_vary": "order", "icl_seeds": 1}, "there is only one"),
        ("gold_labels", {"icl_vary": "format", "icl_separator": "space"}, "its own separators"),
        ("gold_labels", {"icl_encoder": "some/model"}, "without icl_select=embedding"),
        ("dual_icl", {"icl_order": "reversed"}, "cannot use icl_order=reversed"),
    ],
)
def test_refusals(run, task, settings, reason):
    with pytest.raises(IclError, match=reason):
        run(f"icl_{task}_sample", settings)
