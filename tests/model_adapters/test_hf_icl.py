"""`hf-icl` against stock `hf`."""

import contextlib
import random
import shutil
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lm_eval.models.huggingface import HFLM

from helpers.against_hf import assert_same_as_hf, random_pairs
from helpers.support import as_requests, evaluate, load_task, tiny_model, train_tokenizer
from icl_tasks.data.spec import BUNDLE
from icl_tasks.errors import IclError
from model_adapters.hf_icl import SharedPrefixLM


@settings(max_examples=40)
@given(
    model_type=st.sampled_from(["gpt2", "llama", "gpt_neox", "bloom"]),
    seed=st.integers(0, 10**6),
    pack_size=st.integers(1, 100),
    batch_size=st.integers(1, 5),
    window=st.sampled_from([24, 1024]),
)
def test_random_request_sets(model_type, seed, pack_size, batch_size, window):
    rng = random.Random(seed)
    requests = as_requests(random_pairs(rng, count=rng.randint(1, 12)))
    model = tiny_model(model_type, window=window)
    assert_same_as_hf(model, train_tokenizer(), requests, pack_size, batch_size)


@pytest.mark.parametrize(
    ("pretrained", "task", "k"),
    [
        ("gpt2", "icl_random_labels_sample", 4),  # the reference scores hold it to k = 16
        ("gpt2", "icl_gold_labels_sample_channel", 4),
        ("HuggingFaceTB/SmolLM2-135M", "icl_random_labels_sample", 16),
        ("HuggingFaceTB/SmolLM2-135M", "icl_gold_labels_sample_channel", 4),
    ],
)
def test_pretrained_models(pretrained, task, k):
    lm = HFLM(pretrained, device="cpu", dtype="float32")
    loaded = load_task(task, pretrained=pretrained, icl_seeds=[13, 21])
    loaded.set_config("num_fewshot", k)
    loaded.build_all_requests(limit=2)
    shared, plain = assert_same_as_hf(lm.model, lm.tokenizer, loaded.instances)
    assert shared < 0.6 * plain  # two examples to a prefix can at best halve the work


def test_rounding_does_not_add_up_over_a_long_continuation():
    lm = HFLM("gpt2", device="cpu", dtype="float32")
    text = " ".join((BUNDLE / "sample/pool.tsv").read_text().split()[:200])
    assert_same_as_hf(lm.model, lm.tokenizer, as_requests([("Reviews:", f" {text}")]))


def test_a_tokenizer_that_adds_bos():
    requests = as_requests([*random_pairs(random.Random(1)), ("", "<|end|> the film")])
    assert_same_as_hf(tiny_model("llama"), train_tokenizer(template="<|end|> $A"), requests)


def test_greedy_continuations_are_recognised(tokenizer):
    model = tiny_model()
    with torch.no_grad():  # make " the" the likeliest token everywhere
        model.transformer.ln_f.weight.zero_()
        model.transformer.ln_f.bias.copy_(model.lm_head.weight[tokenizer.encode(" the")[0]].mul_(9))
    requests = as_requests([("So", " the the"), ("So", " the film"), ("So", " film the")])
    answers = SharedPrefixLM(model, tokenizer=tokenizer).loglikelihood(requests)
    assert [greedy for _, greedy in answers] == [True, False, False]


def test_the_last_feed_forward_and_output_layers_run_only_where_a_score_is_needed(tokenizer):
    model, rows = tiny_model(), {}
    for name in ("transformer.h.0.mlp.c_fc", "transformer.h.1.mlp.c_fc", "lm_head"):
        model.get_submodule(name).register_forward_hook(
            lambda _, __, output, name=name: rows.update({name: output.shape[1]})
        )
    requests = as_requests([("the film was " * 40 + "very", word) for word in (" the", " and")])
    SharedPrefixLM(model, tokenizer=tokenizer).loglikelihood(requests)
    assert list(rows.values()) == [len(tokenizer.encode(requests[0].args[0])), 1, 1]


def test_requests_are_tokenised_as_scoring_proceeds(tokenizer, monkeypatch):
    model, events = tiny_model(), []
    lm = SharedPrefixLM(model, tokenizer=tokenizer, pack_size=8, batch_size=2)
    encode = lm.tok_encode
    monkeypatch.setattr(lm, "tok_encode", lambda text: events.append("t") or encode(text))
    model.register_forward_hook(lambda *_: events.append("|"))
    lm.loglikelihood(as_requests((f"the film {n}", " was good") for n in range(300)))
    assert 0 < max(map(len, "".join(events).split("|"))) <= 2 * 17


def test_repeated_requests_cost_nothing(tokenizer):
    pairs = random_pairs(random.Random(4))
    once, thrice = (
        assert_same_as_hf(tiny_model(), tokenizer, as_requests(pairs * times), 4, 2)[0]
        for times in (1, 3)
    )
    assert once == thrice


@pytest.mark.parametrize("model_type", ["gpt2", "xglm"])
@pytest.mark.parametrize("fails", [False, True])
def test_the_model_is_left_as_it_was(tokenizer, model_type, fails):
    def state():
        return [dict(vars(model.config)), *(dict(vars(module)) for module in model.modules())]

    model = tiny_model(model_type)
    lm = SharedPrefixLM(model, tokenizer=tokenizer)
    model.get_input_embeddings().register_forward_hook(lambda *_: 1 / 0 if fails else None)
    before = state()
    with pytest.raises(ZeroDivisionError) if fails else contextlib.nullcontext():
        lm.loglikelihood(as_requests([("the film", " was")]))
    assert state() == before


@pytest.mark.parametrize("model_type", ["gpt2", "llama", "bloom"])
@pytest.mark.parametrize("mixed", [False, True])
def test_bfloat16_is_as_near_to_float32_as_hf_is(tokenizer, model_type, mixed):
    requests = as_requests(random_pairs(random.Random(3)))

    def scores(kind, dtype):
        model = tiny_model(model_type).to(torch.float32 if mixed else dtype)
        precision = dtype if mixed and dtype != torch.float32 else None
        lm = kind(model, tokenizer=tokenizer, mixed_precision_dtype=precision)
        return torch.tensor([score for score, _ in lm.loglikelihood(requests)])

    exact = scores(HFLM, torch.float32)
    ours, stock = ((scores(k, torch.bfloat16) - exact).abs().mean() for k in (SharedPrefixLM, HFLM))
    assert 0 < ours <= stock


def test_rolling_likelihood_is_hfs(tiny):
    ours, stock = (kind(tiny, device="cpu", max_length=32) for kind in (SharedPrefixLM, HFLM))
    ours.loglikelihood(as_requests([("the film", " was")]))
    texts = as_requests([("the film was good. " * 20,)], "loglikelihood_rolling")
    assert ours.loglikelihood_rolling(texts) == stock.loglikelihood_rolling(texts)


def test_no_requests(tiny):
    assert SharedPrefixLM(tiny, device="cpu").loglikelihood([]) == []


def test_a_progress_bar_counts_the_requests(tiny, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    SharedPrefixLM(tiny, device="cpu").loglikelihood(as_requests([("the film", " was")] * 7))
    assert "7/7" in capsys.readouterr().err


def test_nan_is_an_error(tokenizer):
    model = tiny_model()
    model.transformer.ln_f.bias.data[0] = torch.nan
    with pytest.raises(IclError, match=r"NaN to ' was'.*dtype=float32"):
        SharedPrefixLM(model, tokenizer=tokenizer).loglikelihood(as_requests([("film", " was")]))


@pytest.mark.parametrize("pair", [(" \n", "the"), ("the", ""), ("", ""), ("the", " film" * 2000)])
def test_a_request_that_hf_asserts_on_gets_a_message(tiny, pair):
    with pytest.raises(IclError, match="Cannot score"):
        SharedPrefixLM(tiny, device="cpu").loglikelihood(as_requests([pair]))


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ({"pack_size": 0}, "pack_size must be .* not 0"),
        ({"icl_seeds": 1}, "move it to --metadata"),
        ({"eta": 0.5}, "needs --model moattn"),
    ],
)
def test_bad_arguments(tiny, argument, message):
    with pytest.raises(IclError, match=message):
        SharedPrefixLM(tiny, device="cpu", **argument)


def test_a_folder_named_like_a_hub_model_does_not_get_its_commit(tiny, tmp_path, monkeypatch):
    commit = SimpleNamespace(sha="a" * 40)
    hub = SimpleNamespace(model_info=lambda **_: commit)
    monkeypatch.setattr("lm_eval.models.huggingface.HfApi", lambda: hub)
    monkeypatch.chdir(tmp_path)
    assert SharedPrefixLM("gpt2", device="cpu").get_model_info()["model_sha"] == commit.sha
    shutil.copytree(tiny, "gpt2")
    assert SharedPrefixLM("gpt2", device="cpu").get_model_info()["model_sha"] == ""


def test_a_task_that_was_told_of_a_larger_window_is_refused(tiny):
    lm = SharedPrefixLM(tiny, device="cpu", max_length=100)
    with pytest.raises(IclError, match="icl_max_length=100"):
        evaluate(lm, "icl_gold_labels_sample", {"tokenizer": tiny}, limit=1)


def test_a_task_that_was_told_of_another_tokenizer_is_refused(tiny):
    lm = SharedPrefixLM(tiny, device="cpu")
    with pytest.raises(IclError, match="model's own tokenizer"):
        evaluate(lm, "icl_gold_labels_sample_channel", {"tokenizer": "gpt2"}, limit=3)
