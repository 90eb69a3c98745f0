"""Learning curves, against separate requests with that many demonstrations."""

import numpy as np
import pytest
from lm_eval.models.huggingface import HFLM
from scipy.special import softmax
from scipy.stats import entropy, sem

from helpers.support import as_requests, evaluate, load_task
from helpers.words import free_answers
from icl_tasks.errors import IclError
from icl_tasks.harness.catalogue import catalogue
from icl_tasks.protocol.variants import VARIANTS
from icl_tasks.results.result import check_whole
from icl_tasks.results.samples import task_result
from model_adapters.hf_icl import SharedPrefixLM

TASK = "icl_curve_gold_labels_sample"
K, REPEATS = 6, 3


def setup_of(task, k, **metadata):
    loaded = load_task(task, **metadata)
    loaded.set_config("num_fewshot", k)
    return loaded.setup


@pytest.mark.parametrize("flip_at", [None, 0, 3])
def test_a_point_equals_a_separate_request_on_hf(tiny, tmp_path, flip_at):
    metadata = {"pretrained": tiny} | ({} if flip_at is None else {"icl_flip_at": flip_at})
    lm, stock = SharedPrefixLM(tiny, device="cpu"), HFLM(tiny, device="cpu")
    output = evaluate(lm, TASK, metadata, limit=REPEATS, num_fewshot=K)
    result = task_result(output, TASK, ("m", {"arguments": {}}), tmp_path)
    check_whole(result)

    pool = setup_of(TASK, K, pretrained=tiny).experiment.dataset.pool
    options = pool[0].options
    scores, answers = np.zeros((K, REPEATS, 2)), np.zeros((K, REPEATS), int)
    for repeat in range(REPEATS):
        shown = ""
        for point, place in enumerate(np.random.RandomState(200 + repeat).permutation(64)[:K]):
            row = pool[place]
            pairs = [(shown + row.input, "\n" + option) for option in options]
            totals = [total for total, _ in stock.loglikelihood(as_requests(pairs))]
            scores[point, repeat] = np.divide(totals, [len(stock.tok_encode(b)) for _, b in pairs])
            answers[point, repeat] = options.index(row.answer)
            is_flipped = flip_at is not None and point >= flip_at
            shown += f"{row.input}\n{options[answers[point, repeat] ^ is_flipped]}\n\n\n"

    assert result.predictions.option_scores == pytest.approx(scores, abs=1e-3)
    assert (result.predictions.answers == answers).all()
    chances = softmax(scores, axis=2)
    tables = {
        "acc": scores.argmax(2) == answers,
        "log_loss": -np.log(np.take_along_axis(chances, answers[..., None], 2)[..., 0]),
        "entropy": entropy(chances, axis=2),
    }
    expected = {}
    for name, table in tables.items():
        rows = {name: table.mean(0)} | {f"{name}_at_{i}": table[i] for i in (0, 1, 2, 4, 5)}
        expected |= {key: row.mean() for key, row in rows.items()}
        expected |= {f"{key}_stderr": sem(row) for key, row in rows.items()}
    assert result.scores == pytest.approx(expected | {"inputs_cut": 0}, abs=1e-3)


@pytest.mark.parametrize("variant", [name for name, row in VARIANTS.items() if row.nested])
def test_a_point_is_the_prompt_of_the_task_with_that_k(tiny, variant):
    curve = setup_of(f"icl_curve_{variant}_sample", K, pretrained=tiny)
    for point, trial in enumerate(curve.trials(curve.experiment.queries[2])):
        plain = setup_of(f"icl_{variant}_sample", point, pretrained=tiny, icl_seeds=202)
        (expected,) = plain.trials(curve.experiment.draw(trial.query, 202)[0][point])
        assert [r.arguments for r in trial.requests] == [r.arguments for r in expected.requests]
        assert trial.query == expected.query


def test_variants_that_are_not_nested_have_no_curve():
    curves = {task.variant for task in catalogue().values() if task.method == "curve"}
    assert {"gold_labels", "random_labels", "correct0"} <= curves
    assert not curves & {"no_demos", "correct50", "ood_inputs"}


def test_a_curve_of_free_answers(run, tmp_path):
    task = "icl_curve_gold_labels_custom"
    output, _ = run(task, free_answers(tmp_path), num_fewshot=4)
    result = task_result(output, task, ("m", {"arguments": {}}), tmp_path)
    check_whole(result)
    assert "log_loss_at_3" in result.scores
    assert "entropy" not in result.scores
    assert result.predictions.answer_words is None  # each point has its own


@pytest.mark.parametrize(
    ("settings", "k", "reason"),
    [
        ({"icl_select": "bm25"}, 4, "cannot use icl_select=bm25"),
        ({"icl_select": "balanced"}, 4, "cannot use icl_select=balanced"),
        ({"icl_order": "reversed"}, 4, "cannot use icl_order=reversed"),
        ({"icl_max_length": 100}, 16, r"only \d+ of its k = 16 rows fit the window of 100"),
        ({"icl_max_length": 100, "icl_overflow": "tokens"}, 16, "cannot drop"),
        ({"icl_flip_at": 3}, 4, "changes no point"),
        ({}, 1, "2 or more"),
    ],
)
def test_refusals(run, settings, k, reason):
    with pytest.raises(IclError, match=reason):
        run(TASK, settings, num_fewshot=k)


def test_another_task_says_that_it_ignores_the_flip(run, caplog):
    task = "icl_gold_labels_sample"
    assert "icl_flip_at" not in run(task, {"icl_flip_at": 2})[0]["configs"][task]["metadata"]
    assert "read icl_flip_at" in caplog.text
