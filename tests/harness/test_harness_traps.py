"""Each way in which lm-eval could give a wrong number without a word."""

import math

import pytest
import torch
from lm_eval.caching import cache
from lm_eval.models.huggingface import HFLM

from helpers.support import StandIn, evaluate, load_task, save, tiny_model, train_tokenizer
from icl_tasks.errors import IclError
from icl_tasks.harness.tokenizer import view_model
from icl_tasks.protocol.tokens import make_request
from model_adapters.hf_icl import SharedPrefixLM

TASK = "icl_gold_labels_sample"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"metadata": {"icl_seeds": 13}}, {"metadata": {"icl_seeds": 21}}),
        ({"fewshot_random_seed": 13}, {"fewshot_random_seed": 21}),
        ({}, {"metadata": {"icl_separator": "space"}}),
        ({"samples": {TASK: [1]}}, {"samples": {TASK: [2]}}),
    ],
)
def test_cache_requests_never_returns_old_prompts(run, first, second, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "PATH", str(tmp_path))
    _, before = run(cache_requests=True, **first)
    _, after = run(cache_requests=True, **second)
    assert before.pairs != after.pairs
    assert after.pairs == run(**second)[1].pairs


@pytest.mark.parametrize("variant", ["random_labels", "ood_inputs", "abstract_labels"])
def test_prompts_depend_on_no_other_task_example_or_global_seed(run, variant):
    name = f"icl_{variant}_sample"
    alone, _ = run(name, samples={name: [2]})
    others = ["icl_random_words_sample", "icl_ood_inputs_sample_channel"]
    together, _ = run([*others, name], numpy_random_seed=5, random_seed=6)
    assert alone["samples"][name][0]["arguments"] == together["samples"][name][2]["arguments"]


def cached_run(tiny, path, kind=SharedPrefixLM, change=None, **arguments):
    lm, passes = kind(tiny, device="cpu", **arguments), []
    if change:
        change(lm.model)
    lm.model.register_forward_hook(lambda *_: passes.append(1))
    results = evaluate(lm, TASK, {"pretrained": tiny}, limit=2, use_cache=str(path / "cache"))
    return results["results"], len(passes)


def test_use_cache_serves_the_same_model(tiny, tmp_path):
    results, passes = cached_run(tiny, tmp_path)
    assert passes > 0
    assert cached_run(tiny, tmp_path, pack_size=7) == (results, 0)


@pytest.mark.parametrize(
    "other",
    [
        {"change": lambda model: model.transformer.h[1].attn.c_attn.weight.data[3, 5].add_(1e-3)},
        {"dtype": "bfloat16"},
        {"max_length": 900},
    ],
)
def test_use_cache_refuses_another_model(tiny, tmp_path, other):
    cached_run(tiny, tmp_path)
    with pytest.raises(IclError, match=r"other weights or arguments.*new path"):
        cached_run(tiny, tmp_path, **other)


def test_use_cache_refuses_scores_of_unknown_origin(tiny, tmp_path):
    cached_run(tiny, tmp_path, kind=HFLM)
    with pytest.raises(IclError, match="did not record its model"):
        cached_run(tiny, tmp_path)


@pytest.mark.parametrize("template", [None, "<|end|> $A"])
@pytest.mark.parametrize("context", ["It was good.", "good", "good. \n", ".", " \n", ""])
def test_the_harness_scores_the_tokens_that_we_counted(tmp_path, context, template):
    """Trailing whitespace, a token across the boundary, and an empty or blank context."""
    folder = save(tmp_path, tiny_model(), train_tokenizer(merges_newline=True, template=template))
    request = make_request(context, "\npositive", view_model({"pretrained": folder}).tokenizer)
    lm = StandIn(folder)
    lm.loglikelihood([type("Request", (), {"args": (request.context, request.continuation)})])
    ((_, before, scored),) = lm.seen
    assert lm.tokenizer.decode(before + scored, skip_special_tokens=True) == context + "\npositive"
    assert lm.tokenizer.decode(scored).endswith("\npositive")
    assert (len(scored), len(before + scored)) == (request.continuation_tokens, request.length)


def test_a_tokenizer_that_merges_full_stop_and_newline_keeps_the_newline(tmp_path):
    tokenizer = train_tokenizer(merges_newline=True)
    assert len(tokenizer.encode(".\n")) == 1
    lm = StandIn(folder := save(tmp_path, tiny_model(), tokenizer))
    evaluate(lm, TASK, {"pretrained": folder, "icl_seeds": 13}, limit=10)
    for pair, before, scored in lm.seen:
        assert tokenizer.decode(before + scored) == "".join(pair)
    assert {pair[1] for pair in lm.pairs} >= {".\nnegative", ".\npositive"}


@pytest.mark.parametrize("name", [TASK, TASK + "_channel"])
def test_a_160_token_window_drops_whole_demonstrations(run, name):
    _, roomy = run(name)
    results, tight = run(name, {"max_length": 160})
    kept = [context.count("\n\n\n") for context, _ in tight.pairs]
    assert max(len(before + scored) for _, before, scored in tight.seen) <= 160
    assert kept[::2] == kept[1::2]  # both options see the same ones
    for (short, _), (long, _) in zip(tight.pairs, roomy.pairs, strict=True):
        assert long.endswith("\n\n\n" + short)
    assert 0 < results["results"][name]["k_used,none"] == pytest.approx(sum(kept) / len(kept))
    assert max(kept) < 16


def test_a_window_larger_than_the_models_is_refused_once_it_matters(run):
    assert run(metadata={"icl_max_length": 4096})[0]["results"][TASK]["k_used,none"] == 16
    with pytest.raises(IclError, match=r"icl_max_length=4096 .* window of 160"):
        run(metadata={"icl_max_length": 4096, "max_length": 160})


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_score_that_is_not_finite_is_an_error(run, value):
    with pytest.raises(IclError, match=r"(NaN|inf) to option 'positive'.*dtype=float32"):
        run(rule=lambda pair, _: value if "positive" in pair[1] else -1.0)


def test_unsorted_samples_log_their_own_doc_ids(run):
    everything = run(limit=10)[0]["samples"][TASK]
    logged = run(samples={TASK: [7, 2, 5]})[0]["samples"][TASK]
    assert logged == [everything[7], everything[2], everything[5]]


@pytest.mark.parametrize("index", [1, -1, 100, "2"])
def test_bad_samples_are_refused(run, index):
    with pytest.raises(IclError, match=f"--samples has {index!r}.* 0 to 99"):
        run(samples={TASK: [1, index]})


def test_the_logged_hashes_cover_every_request(run):
    a, b = (run(metadata={"icl_seeds": [13, last]})[0]["samples"][TASK][0] for last in (21, 42))
    assert a["prompt_hash"] == b["prompt_hash"]  # the harness's sees the first request alone
    assert a["doc_hash"] != b["doc_hash"]


class Rank(StandIn):
    """One of three processes. They run in turn, rank 0 last, and meet in `gathered`."""

    def __init__(self, tokenizer, rank, gathered):
        super().__init__(tokenizer)
        self._rank, self._world_size, self.gathered = rank, 3, gathered

    def all_gather(self, _):
        return torch.tensor([30, 20, 20])  # requests by rank, for seven examples

    def gather_object(self, obj, dst=0):
        self.gathered[self.rank] = obj
        return [self.gathered.get(rank) for rank in range(3)]


@pytest.mark.parametrize("calibration", ["none", "contextual", "batch"])
def test_three_uneven_processes_give_the_metrics_of_one(run, tiny, calibration):
    gathered, metadata = {}, {"pretrained": tiny, "icl_calibration": calibration}
    for rank in (2, 1, 0):
        lm = Rank(tiny, rank, gathered)
        sharded = evaluate(lm, TASK, metadata, limit=7, log_samples=False)
        assert (lm.pairs[-1] == lm.pairs[-2]) == (rank > 0)  # short ranks repeat their last
    found = sharded["results"][TASK]
    # No process knows whether another met a tie, so they leave an empty row where none did.
    assert {found.pop(key, "N/A") for key in ("ties,none", "ties_stderr,none")} == {"N/A"}
    assert found == pytest.approx(run(TASK, metadata, limit=7)[0]["results"][TASK])


@pytest.mark.parametrize("selection", [{"limit": 2}, {"samples": {TASK: [8, 3]}}])
@pytest.mark.parametrize("rank", range(3))
def test_every_process_refuses_fewer_examples_than_processes(tiny, rank, selection):
    with pytest.raises(IclError, match=r"examples \(2\) than processes \(3\).* at least 3"):
        evaluate(Rank(tiny, rank, {}), TASK, {"pretrained": tiny}, **selection)


def test_batch_calibration_lets_a_process_hold_one_example(tiny):
    task = load_task(TASK, pretrained=tiny, icl_calibration="batch")
    task.build_all_requests(limit=3, rank=2, world_size=3)
    assert {instance.doc_id for instance in task.instances} == {2}


def test_limit_is_a_fair_sample_of_a_sorted_split(tiny, sorted_sst2):
    task = load_task("icl_gold_labels_sst2", pretrained=tiny, icl_data_dir=sorted_sst2)
    assert {doc["answer"] for _, doc in task.doc_iterator(limit=10)} == {"negative", "positive"}
