"""Calibration, on a stand-in that knows the answers but is biased towards one label."""

import zlib

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from helpers.support import StandIn, evaluate, save, tiny_model, train_tokenizer
from icl_tasks.data.dataset import load_dataset
from icl_tasks.data.spec import dataset_specs
from icl_tasks.errors import IclError

TASK = "icl_gold_labels_sample"
TRUTH = {e.input: e.answer for e in load_dataset(dataset_specs()["sample"], None).evaluation}


def biased(pair, scored):
    query, option = pair[0].rpartition("\n\n\n")[2], pair[1].strip()
    return len(scored) * (-9 + 3 * (option == "positive") + (TRUTH.get(query) == option))


@pytest.mark.parametrize("calibration", ["none", "contextual", "pool", "batch"])
def test_calibration_removes_a_bias(run, calibration):
    results, _ = run(TASK, {"icl_calibration": calibration, "icl_seeds": [1, 2]}, biased, limit=100)
    assert results["results"][TASK]["acc,none"] == (0.5 if calibration == "none" else 1)
    assert results["configs"][TASK]["metadata"]["icl_calibration"] == calibration
    assert ("log_loss,none" in results["results"][TASK]) == (calibration != "batch")


def probabilities(lm):
    return softmax(np.reshape([lm.rule(p, c) / len(c) for p, _, c in lm.seen], (-1, 2)), axis=1)


def test_contextual_divides_by_the_mean_over_three_queries_asked_once(run):
    results, lm = run(TASK, {"icl_calibration": "contextual", "icl_seeds": 13}, limit=20)
    demos = lm.pairs[0][0].rpartition("\n\n\n")[0]
    assert ["".join(pair) for pair in lm.pairs[2:8:2]] == [
        f"{demos}\n\n\nN/A\nnegative",
        f"{demos}\n\n\n\nnegative",
        f"{demos}\n\n\n[MASK]\nnegative",
    ]
    assert len(lm.pairs) == 2 * (20 + 3)
    totals = np.reshape([lm.rule(p, c) for p, _, c in lm.seen], (-1, 2))
    totals[2] += logsumexp(totals[[1, 3]], axis=1).mean() - logsumexp(totals[2])
    raw = softmax(totals / [len(c) for _, _, c in lm.seen[:2]], axis=1)
    ratios = np.delete(raw, [1, 2, 3], axis=0) / raw[1:4].mean(axis=0)
    truth = np.array([s["target"] == "positive" for s in results["samples"][TASK]]).astype(int)
    found = results["results"][TASK]
    assert found["acc,none"] == pytest.approx(np.mean(ratios.argmax(axis=1) == truth))
    chances = ratios[range(20), truth] / ratios.sum(axis=1)
    assert found["log_loss,none"] == pytest.approx(-np.log(chances).mean())


def test_pool_asks_once_about_pool_rows_of_each_class(run):
    _, lm = run(TASK, {"icl_calibration": "pool", "icl_seeds": 13}, limit=5)
    pool = {e.input: e.answer for e in load_dataset(dataset_specs()["sample"], None).pool}
    queries = [context.rpartition("\n\n\n")[2] for context, _ in lm.pairs[::2]]
    labels = [pool[query] for query in queries if query not in TRUTH]
    assert (len(queries), labels.count("positive"), labels.count("negative")) == (5 + 24, 12, 12)


def test_batch_subtracts_each_seeds_own_mean(run):
    def leaning(pair, scored):
        """Each set of demonstrations has a bias of its own, and each prompt some noise."""
        bias, noise = (zlib.crc32((t + pair[1]).encode()) / 2**30 for t in (pair[0][:99], pair[0]))
        return biased(pair, scored) - len(scored) * (2 * bias + noise)

    results, lm = run(TASK, {"icl_calibration": "batch"}, leaning, limit=40)
    raw = probabilities(lm).reshape(40, 5, 2)
    truth = np.array([[s["target"] == "positive"] for s in results["samples"][TASK]])
    expected = np.mean((raw - raw.mean(axis=0)).argmax(axis=2) == truth)
    assert expected != np.mean(raw.argmax(axis=2) == truth)
    assert results["results"][TASK]["acc,none"] == pytest.approx(expected)


@pytest.mark.parametrize("name", [TASK, "icl_ood_inputs_sample"])
def test_content_free_queries_see_the_demonstrations_that_the_query_saw(run, name):
    metadata = {"icl_calibration": "contextual", "icl_seeds": 13, "max_length": 160}
    contexts = [c.rpartition("\n\n\n") for c, _ in run(name, metadata, limit=20)[1].pairs]
    of_queries = {demos for demos, _, query in contexts if query in TRUTH}
    assert len(of_queries) > 1
    assert {demos for demos, _, query in contexts if query == "N/A"} == of_queries


def test_contextual_works_without_demonstrations(run):
    name = "icl_no_demos_sample"
    results, lm = run(name, {"icl_calibration": "contextual"}, biased, limit=20)
    assert ("", "\nnegative") in lm.pairs
    assert results["results"][name]["acc,none"] == 1


def test_channel_is_refused(run):
    with pytest.raises(IclError, match=r"direct classification, and .* uses channel"):
        run(TASK + "_channel", {"icl_calibration": "batch"})


@pytest.mark.parametrize("separator", ["newline", "space"])
@pytest.mark.parametrize("score", ["mean", "sum"])
@pytest.mark.parametrize("one_token", [[], ["positive", " positive"], ["negative", " negative"]])
def test_contextual_removes_a_bias_exactly(tmp_path, separator, score, one_token):
    """Whitespace is costly, and the options have equal or unequal numbers of tokens."""
    tokenizer = train_tokenizer()
    tokenizer.add_tokens(one_token)
    for word in one_token[:1]:  # the other option, by a special token in its middle
        tokenizer.add_tokens(["gat" if word == "positive" else "sit"])
    folder = save(tmp_path, tiny_model(), tokenizer)

    def scores(signal):
        def rule(pair, _):
            option = pair[1].strip()
            known = any(pair[0].endswith(text) and TRUTH[text] == option for text in TRUTH)
            return (
                -5 - 7 * (len(pair[1]) - len(option)) + 2 * (option == "positive") + signal * known
            )

        lm = StandIn(folder, rule)
        settings = {"icl_calibration": "contextual", "icl_separator": separator, "icl_score": score}
        metadata = {"pretrained": folder, "icl_seeds": 13, **settings}
        results = evaluate(lm, TASK, metadata, num_fewshot=2, limit=20)
        assert not one_token or len(lm.seen[0][2]) != len(lm.seen[1][2])
        return results["results"][TASK]

    assert scores(0)["log_loss,none"] == pytest.approx(np.log(2))
    assert scores(0.1)["acc,none"] == 1


@pytest.mark.parametrize("selection", [{"limit": 1}, {"samples": {TASK: [4]}}])
def test_batch_refuses_a_single_example(run, selection):
    with pytest.raises(IclError, match=r"only one selected\. Select more"):
        run(TASK, {"icl_calibration": "batch"}, **selection)
