"""The host handles a shared prefix once, and the back end trusts no tokens but its own."""

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lm_eval.loggers.wandb_logger import WandbLogger
from lm_eval.models.huggingface import HFLM

from helpers.support import as_requests, load_task, save, tiny_model, train_tokenizer
from model_adapters.engine.sequences import Prefixed
from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.workload import Workload


def built(name, folder, k, limit=20, **settings):
    task = load_task(name, pretrained=folder, **settings)
    task.set_config("num_fewshot", k)
    task.build_all_requests(limit=limit)
    return task


@pytest.mark.parametrize("name", ["icl_gold_labels_sample", "icl_gold_labels_sample_channel"])
def test_more_demonstrations_add_no_tokenising_to_a_query(tokenised, tmp_path, name):
    def characters(k):
        folder = save(tmp_path / str(k), tiny_model(window=4096), train_tokenizer())
        lm, totals = SharedPrefixLM(folder, device="cpu"), []
        task = built(name, folder, k, limit=1)
        for limit in (1, 40):
            tokenised.clear()
            task.build_all_requests(limit=limit)
            work = Workload(lm, task.instances)
            assert all(isinstance(work.sequence(key).tokens, Prefixed) for key in work.keys)
            totals.append(sum(tokenised))
        return totals[1] - totals[0]

    assert 0 < characters(64) < 1.3 * characters(4)


def test_channel_contexts_are_one_string_for_all_examples(tiny):
    task = built("icl_gold_labels_sample_channel", tiny, 8)
    assert len({id(instance.args[0]) for instance in task.instances}) == 5 * 2


@pytest.mark.parametrize("difference", ["BOS", "a token of a later query", "add_bos_token"])
def test_the_model_scores_its_own_tokens_whatever_the_task_was_told(tiny, tmp_path, difference):
    task = built("icl_gold_labels_sample", tiny, 2, limit=3, icl_seeds=1)
    tokenizer = train_tokenizer(template=None if "query" in difference else "<|end|> $A")
    if "query" in difference:
        tokenizer.add_tokens([max(doc["input"] for doc in task.eval_docs[:3])[-12:].split()[-1]])
    folder = save(tmp_path, tiny_model(vocab_size=len(tokenizer)), tokenizer)
    if difference == "add_bos_token":
        task = built("icl_gold_labels_sample", folder, 2, limit=3, add_bos_token=False)
    stock = HFLM(folder, device="cpu").loglikelihood(as_requests(r.args for r in task.instances))
    found = SharedPrefixLM(folder, device="cpu").loglikelihood(task.instances)
    assert [total for total, _ in found] == pytest.approx([total for total, _ in stock], abs=1e-3)


def test_a_back_end_may_pickle_its_requests(tiny):
    lm, sent = (
        SharedPrefixLM(tiny, device="cpu"),
        built("icl_gold_labels_sample", tiny, 2).instances,
    )
    copies = pickle.loads(pickle.dumps(sent[:4]))
    assert [copy.request for copy in copies] == [instance.request for instance in sent[:4]]
    assert lm.loglikelihood(copies) == lm.loglikelihood(sent[:4])


places = st.none() | st.integers(-12, 12)


@given(st.integers(0, 5), st.integers(1, 5), places, places)
def test_prefixed_tokens_are_indexed_as_a_tuple_is(known, more, start, stop):
    whole = tuple(range(100, 100 + known + more))
    tokens = Prefixed(whole[:known], whole[known:])
    assert (len(tokens), tuple(tokens), tokens[start:stop]) == (
        len(whole),
        whole,
        whole[start:stop],
    )
    assert [tokens[i] for i in range(-len(whole), len(whole))] == [*whole, *whole]


def test_ties_are_reported_only_where_there_are_any(run):
    def rule(pair, scored):
        return -float(len(scored)) * (1 if pair[0].endswith(last) else 2 + ("negative" in pair[1]))

    name = "icl_no_demos_sample"
    plain, lm = run(name, limit=4)
    last = lm.pairs[0][0]
    assert "ties,none" not in plain["results"][name]
    assert run(name, rule=rule, limit=4)[0]["results"][name]["ties,none"] == 0.25


@pytest.mark.parametrize("calibration", ["none", "batch"])
def test_the_harness_can_make_its_table_for_weights_and_biases(run, calibration):
    name = "icl_gold_labels_sample"
    output, _ = run(name, {"icl_calibration": calibration})
    table = WandbLogger._generate_dataset(None, output["samples"][name], output["configs"][name])
    assert table["k_used"].tolist() == [16] * 3
    assert ("acc" in table) == (calibration == "none")
