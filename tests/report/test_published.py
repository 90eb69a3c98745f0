"""Published scores stand beside a run that matches them exactly, and beside no other."""

from dataclasses import replace

import numpy as np
import pytest

from helpers.made_up import SEEDS, result, stored, unlogged
from helpers.reports import read_report, report_of
from helpers.support import load_task
from icl_tasks.data.spec import dataset_specs
from icl_tasks.experiments.published import published_table
from icl_tasks.protocol import metrics
from icl_tasks.results.result import Predictions
from icl_tasks.study.presets import as_published, read_presets

LARGE, MEDICAL = "openai-community/gpt2-large", "medical_questions_pairs_min2022"
FOUR = ["financial_phrasebank", "poem_sentiment", "climate_fever", MEDICAL]
RECORD = {
    **{"icl_separator": "space", "icl_overflow": "tokens", "icl_score": "mean"},
    **{"icl_max_input_tokens": 254, "icl_calibration": "none", "icl_max_length": 1024},
    **{"tokenizer": LARGE, "adds_special_tokens": False, "data_as_published": True},
}


def run(dataset=MEDICAL, variant="gold_labels", wrong=None, identity=(), arguments=(), **record):
    """A run as published. Each seed gets its first `wrong[seed]` examples wrong."""
    count = record.pop("n", dataset_specs()[dataset].published.evaluation.examples)
    found = result(variant, 1, dataset, LARGE, n=2, **RECORD | record)
    seeds = found.record.icl_seeds
    answers = np.tile(np.arange(count) % 2, (len(seeds), 1))
    errors = np.array([np.arange(count) < (wrong or {}).get(seed, 0) for seed in seeds])
    predicted = answers ^ errors
    scores = {"acc": 1 - errors.mean(), "macro_f1": metrics.macro_f1(answers, predicted).mean}
    identity = {
        "back_end": "hf",
        "arguments": {"pretrained": LARGE, "dtype": "float32", **dict(arguments)},
        "weights": {"pretrained": "3" * 40},
        **dict(identity),
    }
    return replace(
        found,
        model_identity=identity,
        example_count=count,
        scores={name: scores.get(name, value) for name, value in found.scores.items()},
        predictions=Predictions(tuple(range(count)), answers, predicted),
    )


def found(*results, metric="macro_f1"):
    return report_of(results, metric).published


def test_the_mean_and_the_worst_seed_stand_beside_the_published_ones():
    report = report_of([run(wrong={100: 122, 21: 244})])
    assert report.rows("published") == [[LARGE, "88.0", "35.8", "+52.2", "60.0", "34.1"]]
    assert "arXiv:2110.15943" in report.markdown
    (entry,) = report.published
    assert (entry["published"], entry["worst_seed"]) == (0.358, 0.6)


def test_each_dataset_has_its_own_worst_seed_and_all_must_be_there():
    runs = [run(name, wrong={seed: 9999}) for name, seed in zip(FOUR, SEEDS, strict=False)]
    four, _ = found(*runs)
    assert (four.score.mean, four.worst_seed, four.published) == pytest.approx((0.8, 0, 0.306))
    assert [list(own.datasets) for own in found(*runs[1:])] == [[MEDICAL]]


def test_the_method_and_the_demonstrations_choose_the_cell():
    runs = [
        run(variant=v, method=m) for v in ("no_demos", "gold_labels") for m in ("direct", "channel")
    ]
    cells = {(own.k, own.method): (own.published, own.worst_seed) for own in found(*runs)}
    assert cells == {
        (0, "direct"): (pytest.approx(0.383), None),
        (0, "channel"): (pytest.approx(0.326), None),
        (16, "direct"): (pytest.approx(0.358), 1),
        (16, "channel"): (pytest.approx(0.441), 1),
    }
    small = {"arguments": {"pretrained": "gpt2"}, "tokenizer": "gpt2", "method": "channel"}
    (own,) = found(*(run(name, **small) for name in FOUR))
    assert (own.published, own.published_worst_seed) == pytest.approx((0.409, 0.359))


def test_a_run_seed_by_seed_gives_the_same_numbers(tmp_path):
    def read(name, *results):
        return read_report([stored(tmp_path / name, results)]).published

    wrong = {100: 122, 21: 244}
    singles = [run(wrong=wrong, icl_seeds=[seed]) for seed in SEEDS]
    assert read("a", *singles) == found(run(wrong=wrong)) != []
    assert read("b", run(wrong=wrong), *singles) == found(run(wrong=wrong))
    assert read("c", run(wrong=wrong), run(icl_seeds=[1, 2])) == found(run(wrong=wrong))
    assert not read("d", *singles[1:])


def test_the_metric_is_the_paper_s_and_no_predictions_give_no_worst_seed():
    lopsided = run(wrong=dict.fromkeys(SEEDS, 1))
    assert lopsided.scores["acc"] != lopsided.scores["macro_f1"]
    (own,) = found(*unlogged([lopsided]), metric="acc")
    assert own.score.mean == pytest.approx(lopsided.scores["macro_f1"], abs=1e-9)
    assert (own.score.low, own.worst_seed) == (None, None)


@pytest.mark.parametrize(
    "change",
    [
        {"variant": "random_labels"},
        {"variant": "manual_gold_labels"},
        {"method": "generate"},
        {"k": 8},
        {"k": 0},
        {"n": 608},
        {"icl_seeds": [100, 13, 21, 42]},
        {"icl_seeds": [1, 2, 3, 4, 5]},
        {"icl_seeds": [*SEEDS, 1]},
        {"icl_separator": "newline"},
        {"icl_overflow": "drop"},
        {"icl_max_length": 512},
        {"icl_max_input_tokens": None},
        {"icl_score": "sum"},
        {"icl_calibration": "batch"},
        {"icl_select": "balanced"},
        {"icl_order": "reversed"},
        {"icl_vary": "order"},
        {"icl_of_a_later_release": 1},
        {"instruction": "Answer."},
        {"system_instruction": "Answer."},
        {"chat_template_sha256": "c3"},
        {"data_as_published": False},
        {"adds_special_tokens": True},
        {"tokenizer": "mine"},
        {"arguments": {"pretrained": "gpt2-medium"}},
        {"arguments": {"ablate": "induction:3"}},
        {"arguments": {"peft": "mine"}},
        {"arguments": {"revision": "mine"}},
        {"arguments": {"load_in_8bit": True}},
        {"identity": {"back_end": "metaicl"}},
        {"identity": {"weights": {"pretrained": "3" * 64}}},
        {"identity": {"weights": {}}},
    ],
    ids=str,
)
def test_any_other_run_gets_no_published_score(change):
    assert not found(run(**change))


def test_half_precision_gets_none():
    assert not found(replace(run(), dtype="bfloat16"))


def test_the_table_s_datasets_have_published_sizes():
    table = published_table()
    sets = {cell.datasets: table.datasets_of(cell) for cell in table.cells}
    assert {name: len({*own}) for name, own in sets.items()} == {
        "All 26": 26,
        "Four": 4,
        "Medical": 1,
    }
    assert all(dataset_specs()[name].published for name in sets["All 26"])
    assert {cell.model for cell in table.cells} == table.models.keys()


@pytest.mark.parametrize("variant", ["no_demos", "gold_labels"])
def test_a_task_of_the_preset_records_what_the_table_asks_for(variant, data_dir):
    (preset,) = as_published(read_presets(["metaicl2022"], ()), "gpt2")
    assert [entry.file for entry in preset.datasets] == FOUR
    name = f"icl_{variant}_{MEDICAL}_channel"
    task = load_task(name, tokenizer="gpt2", icl_data_dir=data_dir, **preset.metadata)
    record = task.setup.record.model_copy(update={"tokenizer": LARGE})
    assert found(replace(run(variant=variant), record=record))
