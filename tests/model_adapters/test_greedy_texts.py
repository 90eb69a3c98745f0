"""`hf-icl`'s `generate_until` against stock `hf`'s. test_architectures.py has each architecture."""

import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lm_eval.api.model import CachingLM
from lm_eval.models.huggingface import HFLM
from transformers import GPT2LMHeadModel

from helpers.against_hf import assert_same_texts, notices, random_prompts
from helpers.momentum import twin_of
from helpers.support import END, as_requests, tiny_model, train_tokenizer
from icl_tasks.errors import IclError
from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.moattn import with_momentum

MODELS = {
    "gpt2": tiny_model,
    "window": lambda: tiny_model("mistral", sliding_window=5),
    "momentum": lambda: with_momentum(tiny_model(), 0.7),
    "grouped momentum": lambda: with_momentum(tiny_model("llama"), 0.9),
    "learned momentum": lambda: twin_of(tiny_model("llama"), "learned"),
}


def prompts(count=4, **gen_kwargs):
    return random_prompts(random.Random(1), count, **gen_kwargs)


def asking(*arguments):
    return as_requests(arguments, "generate_until")


def reciting(tokenizer, tokens):
    """A model that writes `tokens` after a context of one token."""
    model = tiny_model(vocab_size=len(tokenizer), tie_word_embeddings=False, num_hidden_layers=1)
    with torch.no_grad():
        for weight in model.parameters():
            weight.zero_()
        model.transformer.ln_f.weight.fill_(1)
        for position, token in enumerate(tokens):
            model.transformer.wpe.weight[position, position] = 1
            model.lm_head.weight[token, position] = 1
    return model


@settings(max_examples=20)
@given(
    kind=st.sampled_from(sorted(MODELS)),
    seed=st.integers(0, 10**6),
    pack_size=st.integers(1, 20),
    batch_size=st.integers(1, 4),
    window=st.sampled_from([24, 1024]),
)
def test_random_request_sets(kind, seed, pack_size, batch_size, window):
    rng = random.Random(seed)
    requests = random_prompts(rng, rng.randint(1, 8))
    for request in requests:
        request.args[1]["until"] = rng.sample(["a", "e ", "in", "s", "t"], rng.randint(0, 2))
    requests += requests[:2]
    model = MODELS[kind]()
    assert_same_texts(model, train_tokenizer(), requests, pack_size, batch_size, max_length=window)


def test_gpt2_itself():
    lm = HFLM("gpt2", device="cpu", dtype="float32")
    shown = "Q: hot\nA: cold\n\n\nQ: up\nA: down\n\n\nQ: wet\nA: dry\n\n\n"
    line = {"until": ["\n"], "max_gen_toks": 4}
    requests = asking(*((f"{shown}Q: {word}\nA:", line) for word in ("left", "good", "low")))
    assert len(set(assert_same_texts(lm.model, lm.tokenizer, requests))) == 3


@pytest.mark.parametrize(
    ("gen_kwargs", "arguments", "text"),
    [
        ({}, {}, " the film\n\n was good"),
        ({"until": "\n\n"}, {}, " the film"),
        ({"until": [" was", "lm\n"]}, {}, " the fi"),
        ({"until": [""]}, {}, " the"),
        ({"max_new_tokens": 2}, {}, " the film"),
        ({"max_tokens": 1, "temperature": 0, "top_p": 0.5}, {}, " the"),
        ({"do_sample": False, "temperature": 0.7, "num_beams": 1}, {}, " the film\n\n was good"),
        ({}, {"think_end_token": "film"}, "was good"),
        ({"until": ["\n"]}, {"think_end_token": " was"}, "the film"),
    ],
)
def test_stops_and_limits(tokenizer, gen_kwargs, arguments, text, caplog):
    model = reciting(tokenizer, tokenizer.encode(f" the film\n\n was good{END} and"))
    assert assert_same_texts(model, tokenizer, asking(("a", gen_kwargs)), **arguments) == [text]
    assert not notices(caplog)


def test_thinking_ends_at_the_last_of_its_token(tokenizer):
    model = reciting(tokenizer, tokenizer.encode(f" a the film the good{END}"))
    (end,) = tokenizer.encode(" the")
    assert assert_same_texts(model, tokenizer, asking(("a", {})), think_end_token=end) == ["good"]


def test_special_tokens_stop_the_model_but_are_not_in_the_text():
    tokenizer = train_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": [" film"]})
    model = reciting(tokenizer, tokenizer.encode(f" the film was{END}"))
    requests = asking(("a", {}), ("a", {"until": [" film"]}))
    assert assert_same_texts(model, tokenizer, requests) == [" the was", " the"]


def test_a_stop_string_in_more_tokens_than_hf_looks_back_over(tokenizer):
    """It stops nothing. Only the thinking that it lets pass shows that."""
    spelt = [token for letter in " film" for token in tokenizer.encode(letter)]
    model = reciting(tokenizer, [*spelt, *tokenizer.encode(f" was good{END}")])
    requests = asking(("a", {"until": [" film"]}))
    assert assert_same_texts(model, tokenizer, requests, think_end_token="was") == ["good"]


def test_the_models_own_end_tokens_and_limit(tokenizer, caplog):
    tokens = tokenizer.encode(f" the film was good{END}")
    model = reciting(tokenizer, tokens)
    own = {"do_sample": True, "top_k": 20, "max_length": 2, "eos_token_id": [tokens[2], 7]}
    model.generation_config.update(**own)
    requests = asking(("a", {}), ("a", {"eos_token_id": tokens[0]}), ("a", {"max_gen_toks": 1}))
    assert assert_same_texts(model, tokenizer, requests) == [" the film was", " the", " the"]
    model.generation_config.max_new_tokens = 2
    assert assert_same_texts(model, tokenizer, requests) == [" the film", " the", " the film"]
    assert not notices(caplog)


@pytest.mark.parametrize("add_bos_token", [None, True, False])
@pytest.mark.parametrize("template", [f"{END} $A", f"$A {END}"])
def test_special_tokens_around_the_context(template, add_bos_token):
    contexts = ["the film was " * 20, END + "the film " * 20, "the"] + [""] * bool(add_bos_token)
    requests = asking(*((context, {"max_gen_toks": 4}) for context in contexts))
    tokenizer = train_tokenizer(template=template)
    assert_same_texts(tiny_model("llama"), tokenizer, requests, add_bos_token=add_bos_token)


@pytest.mark.parametrize("truncation", [False, True])
def test_a_long_context_is_cut(truncation, caplog):
    tokenizer = train_tokenizer()
    tokenizer.model_max_length = 40
    requests = asking(("So the film was good, and " * 30, {"max_gen_toks": 6}))
    assert_same_texts(tiny_model(window=32), tokenizer, requests, truncation=truncation)
    assert notices(caplog) == ["hf-icl cuts long contexts to their last 26 tokens, as hf does."]


BEYOND_GREEDY = [
    {"num_beams": 2},
    {"repetition_penalty": 5.0},
    {"no_repeat_ngram_size": 1},
    {"min_new_tokens": 1},
    {"suppress_tokens": list(range(500))},
    {"forced_eos_token_id": 0},
]


@pytest.mark.parametrize(
    "asked", [*BEYOND_GREEDY, {"do_sample": True}, {"max_length": 60}], ids=str
)
def test_only_the_requests_that_need_more_than_greedy_search_take_hfs_path(
    tokenizer, asked, caplog
):
    warm = {"temperature": 2.0} if "do_sample" in asked else {}
    requests = prompts(2, **asked, **warm) * 2 + prompts(2)
    assert_same_texts(tiny_model(), tokenizer, requests)
    ((name, value),) = asked.items()
    assert notices(caplog) == [
        f"hf-icl generates on hf's unshared path: {name}={value} in the gen_kwargs."
    ]


@pytest.mark.parametrize("own", BEYOND_GREEDY, ids=lambda own: next(iter(own)))
def test_a_generation_config_that_needs_more_than_greedy_search(tokenizer, own, caplog):
    model = tiny_model()
    model.generation_config.update(**own)
    assert_same_texts(model, tokenizer, prompts(2))
    (line,) = notices(caplog)
    assert "in the model's generation_config" in line


def test_gen_kwargs_can_turn_a_models_penalty_off(tokenizer, caplog):
    model = tiny_model()
    model.generation_config.repetition_penalty = 5.0
    assert_same_texts(model, tokenizer, prompts(repetition_penalty=1.0))
    assert not notices(caplog)


class OwnGenerate(GPT2LMHeadModel):
    def generate(self, **arguments):
        return super().generate(**arguments, repetition_penalty=5.0)


class OwnInputs(GPT2LMHeadModel):
    def prepare_inputs_for_generation(self, input_ids, attention_mask=None, **arguments):
        return super().prepare_inputs_for_generation(input_ids // 2, **arguments)


@pytest.mark.parametrize("kind", [OwnGenerate, OwnInputs])
def test_a_model_with_generation_code_of_its_own(tokenizer, kind, caplog):
    model = tiny_model()
    model.__class__ = kind
    assert_same_texts(model, tokenizer, prompts())
    assert "code of its own" in notices(caplog)[0]


@pytest.mark.parametrize(
    "arguments",
    [("", {}), ("a", {"max_gen_toks": 0}), ("a", {"max_gen_toks": 1024}), ("a", {"no_such": 1})],
)
def test_what_hf_refuses_is_refused_in_its_words(tokenizer, arguments):
    def refusal(kind):
        with pytest.raises((AssertionError, IndexError, RuntimeError, ValueError)) as caught:
            kind(tiny_model(), tokenizer=tokenizer).generate_until(asking(arguments))
        return str(caught.value)

    assert refusal(SharedPrefixLM) == refusal(HFLM)


def test_a_run_that_broke_off_goes_on_from_the_cache(tokenizer, tmp_path):
    model, calls = tiny_model(), []
    requests = asking(*((f"the {n}", {"max_gen_toks": n}) for n in (1, 2, 6)))
    expected = HFLM(model, tokenizer=tokenizer).generate_until(requests)

    def count(_, inputs):
        calls.append(inputs[0].numel())
        if len(calls) == 3:
            raise KeyboardInterrupt

    model.get_input_embeddings().register_forward_pre_hook(count)
    lm = CachingLM(SharedPrefixLM(model, tokenizer=tokenizer), str(tmp_path / "cache.db"))
    with pytest.raises(KeyboardInterrupt):
        lm.generate_until(requests)
    assert lm.generate_until(requests) == expected
    assert sum(calls[3:]) == len(tokenizer.encode("the 6")) + 5


@pytest.mark.parametrize(
    ("config", "arguments"),
    [
        ({"max_new_tokens": 2}, {}),
        ({"repetition_penalty": 2.0}, {}),
        ({}, {"think_end_token": "e"}),
        ({}, {"truncation": True}),
    ],
)
def test_cached_texts_serve_only_their_own_settings(tokenizer, tmp_path, config, arguments):
    def cached(config, arguments):
        model = tiny_model()
        model.generation_config.update(**config)
        lm = SharedPrefixLM(model, tokenizer=tokenizer, **arguments)
        return CachingLM(lm, str(tmp_path / "cache.db"))

    pairs = as_requests([("the film", " was")])
    assert cached(config, arguments).loglikelihood(pairs) == cached({}, {}).loglikelihood(pairs)
    assert cached({}, {}).generate_until(prompts()) == cached({}, {}).generate_until(prompts())
    (name,) = config | arguments
    with pytest.raises(IclError, match=f"with another {name}, and"):
        cached(config, arguments)


def test_running_out_of_memory_halves_the_pass_and_loses_nothing(tokenizer, caplog):
    model, calls = tiny_model(), []

    def run_out(*_):
        calls.append(1)
        if len(calls) in (3, 9):
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.transformer.h[-1].register_forward_pre_hook(run_out)
    assert_same_texts(model, tokenizer, prompts(8), pack_size=16, batch_size=4)
    assert ["ran out of memory" in line for line in notices(caplog)] == [True, True]


def test_requests_are_tokenised_as_generation_proceeds(tokenizer, monkeypatch):
    model, events = tiny_model(), []
    lm = SharedPrefixLM(model, tokenizer=tokenizer, pack_size=8, batch_size=2)
    encode = lm.tok_batch_encode
    monkeypatch.setattr(lm, "tok_batch_encode", lambda x, **k: events.append("t") or encode(x, **k))
    model.register_forward_hook(lambda *_: events.append("|"))
    lm.generate_until(asking(*((f"the film {n}", {"max_gen_toks": 1}) for n in range(100))))
    assert 0 < max(map(len, "".join(events).split("|"))) <= 18


def test_mixed_precision_is_used(tokenizer):
    model, types = tiny_model("llama"), set()
    model.model.layers[0].mlp.register_forward_hook(lambda _, __, output: types.add(output.dtype))
    lm = SharedPrefixLM(model, tokenizer=tokenizer, mixed_precision_dtype="bfloat16")
    lm.generate_until(prompts())
    assert types == {torch.bfloat16}


def test_nan_is_an_error(tokenizer):
    model = tiny_model()
    model.transformer.ln_f.bias.data[0] = torch.nan
    with pytest.raises(IclError, match=r"NaN.*dtype=float32"):
        SharedPrefixLM(model, tokenizer=tokenizer).generate_until(prompts())


def test_no_requests(tokenizer):
    assert SharedPrefixLM(tiny_model(), tokenizer=tokenizer).generate_until([]) == []
