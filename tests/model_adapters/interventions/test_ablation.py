"""`ablate=`, against plain hooks on stock `hf`."""

import random
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import peft
import pytest
import torch
from lm_eval.api.model import CachingLM
from lm_eval.models.huggingface import HFLM

from helpers import dual_runs, families, plain_dual, plain_heads
from helpers.against_hf import random_pairs, random_prompts
from helpers.support import DEVICE, as_requests, load_task, tiny_model
from icl_tasks.errors import IclError
from icl_tasks.experiments.ablation import heads_of_share, parse_ablate
from icl_tasks.experiments.dual.log import open_logs
from icl_tasks.results.identity import model_identity
from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.metaicl import MetaIclLM
from model_adapters.moattn import with_momentum
from model_adapters.moattn.lm import MoAttnLM

ABLATE, HEADS = "L0H1+L1H0+L1H3", [(0, 1), (1, 0), (1, 3)]
PAIRS = as_requests(random_pairs(random.Random(0), count=6))


def scores(lm, requests=PAIRS):
    return np.array([score for score, _ in lm.loglikelihood(requests)])


def assert_ablates(ours, model, tokenizer, requests=PAIRS, means=None, heads=HEADS):
    stock = HFLM(model, tokenizer=tokenizer, max_length=ours.max_length, logits_cache=False)
    found, whole = scores(ours, requests), scores(stock, requests)
    with plain_heads.ablated(model, heads, means):
        assert found == pytest.approx(scores(stock, requests), abs=1e-3)
    assert np.abs(found - whole).mean() > 0.02


def task_requests(tiny, *pools):
    """The same requests under each pool, in turn."""
    setups = [SimpleNamespace(pool_texts=pool) for pool in pools]
    return [replace(own, setup=setup) for own in instances(tiny) for setup in setups]


@cache
def instances(tiny):
    task = load_task("icl_no_demos_sample", pretrained=tiny)
    task.build_all_requests(limit=2)
    return task.instances


@pytest.mark.parametrize("family", families.FAMILIES)
def test_zero_and_mean_equal_plain_hooks(family, tokenizer, tiny, monkeypatch):
    monkeypatch.setattr("model_adapters.interventions.heads._BATCH_TOKENS", 64)  # two batches
    model = families.FAMILIES[family]().to(DEVICE)
    plain = families.merged(model)
    first, *_, last = families.attentions(plain)
    heads = [(first, 1), (last, 0), (last, families.head_count(plain, last) - 1)]
    ablate = "+".join(f"L{layer}H{number}" for layer, number in heads)
    arguments = {"tokenizer": tokenizer, "ablate": ablate, "pack_size": 16, "batch_size": 3}
    zero = SharedPrefixLM(model, **arguments)
    assert_ablates(zero, plain, tokenizer, PAIRS[:5], heads=heads)
    assert zero.route.path == "tree" or family in families.HYBRIDS

    texts = ["the film was good", "bad", "the film was unheard of, and bad. " * 6]
    means = plain_heads.means(plain, [zero.tok_encode(text) for text in texts])
    mean = SharedPrefixLM(model, ablation="mean", **arguments)
    assert_ablates(mean, plain, tokenizer, task_requests(tiny, texts.copy), means, heads)
    plain_heads.assert_no_hooks(model)


def test_each_task_of_a_call_has_the_mean_of_its_own_pool(tiny):
    lm = SharedPrefixLM(tiny, ablate=ABLATE, ablation="mean", device=DEVICE)
    pools = (["the film was good"].copy, ["bad."].copy)
    first, second = (scores(lm, task_requests(tiny, pool)) for pool in pools)
    together = scores(lm, task_requests(tiny, *pools))
    assert together == pytest.approx(np.stack([first, second], 1).ravel(), abs=1e-4)
    assert np.abs(first - second).mean() > 0.02
    with pytest.raises(IclError, match="pool of an icl_"):
        lm.loglikelihood(PAIRS)


def test_a_mean_that_would_leave_out_an_adapter_s_tokens_is_refused(tokenizer, tiny):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    model = peft.get_peft_model(tiny_model("llama"), config).eval().to(DEVICE)
    lm = SharedPrefixLM(model, tokenizer=tokenizer, ablate=ABLATE, ablation="mean")
    with pytest.raises(IclError, match=r"adds tokens.*ablation=zero"):
        lm.loglikelihood(task_requests(tiny, ["bad."].copy))


def test_generation_rolling_and_unshared_requests_are_ablated(tokenizer):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    model = tiny_model("llama", window=24, rope_parameters=rope).to(DEVICE)
    arguments = {"tokenizer": tokenizer, "max_length": 128}
    ours, stock = SharedPrefixLM(model, ablate=ABLATE, **arguments), HFLM(model, **arguments)
    short = [p for p in random_prompts(random.Random(0), 12) if p.args[0].startswith("It")]
    penalised = as_requests([("It", {"max_gen_toks": 8, "repetition_penalty": 2.0})])
    for method, requests in [
        ("generate_until", short),
        ("generate_until", penalised),
        ("loglikelihood_rolling", as_requests([("the film was good",)])),
    ]:
        found, whole = (getattr(lm, method)(requests) for lm in (ours, stock))
        with plain_heads.ablated(model, HEADS):
            assert found == getattr(stock, method)(requests) != whole
    assert_ablates(ours, model, tokenizer, as_requests([("the film was good" * 9, " bad")]))


def test_moattn_and_metaicl_ablate(tiny, tokenizer, tmp_path):
    lm = MoAttnLM(tiny, eta=0.5, ablate=ABLATE, device=DEVICE)
    model, texts = with_momentum(tiny_model(), 0.5).to(DEVICE), ["the film was good", "bad"]
    assert_ablates(lm, model, tokenizer)
    lm = MoAttnLM(tiny, eta=0.5, ablate=ABLATE, ablation="mean", device=DEVICE)
    means = plain_heads.means(model, list(map(lm.tok_encode, texts)))
    assert_ablates(lm, model, tokenizer, task_requests(tiny, texts.copy), means)
    model = tiny_model(seed=1)
    torch.save(model.state_dict(), tmp_path / "model.pt")
    lm = MetaIclLM(tiny, checkpoint=tmp_path / "model.pt", ablate=ABLATE, device=DEVICE)
    assert_ablates(lm, model.to(DEVICE), tokenizer)


def test_finetuning_and_the_log_are_those_of_the_ablated_model(tokenizer, tmp_path):
    model = tiny_model("llama", attention="eager")
    results, tasks = dual_runs.run(model, tokenizer, tmp_path, arguments={"ablate": ABLATE})
    _, sequences, (question, *_) = dual_runs.demonstrations_of(tasks)
    with plain_heads.ablated(model, HEADS):
        tuned = plain_dual.finetune(model, sequences, dual_runs.RATE)  # a copy, with the hooks
    tokens = (0, *question.input)
    expected = [plain_dual.loglikelihood(tuned, tokens, option) for option in question.options]
    assert dual_runs.scores(results, "ft")[0] == pytest.approx(expected, abs=2e-3)
    log = open_logs(tmp_path)[0].ft
    h, _ = plain_dual.at_last_token(tuned, tokens)
    assert np.allclose(log.read(log.manifest.seeds[0], 0).h, h, atol=2e-3 * float(h.abs().max()))
    assert log.manifest.model["ablated_heads"] == ABLATE


def test_an_error_leaves_the_model_as_it_was(tokenizer):
    model = tiny_model()
    lm = SharedPrefixLM(model, tokenizer=tokenizer, ablate="induction:20")
    failing = model.transformer.ln_f.register_forward_hook(lambda *_: 1 / 0)
    with failing, pytest.raises(ZeroDivisionError):
        lm.loglikelihood(PAIRS)
    plain_heads.assert_no_hooks(model)


def test_a_share_is_the_top_heads_rounded_up_and_its_control_is_others_in_their_layers():
    found = np.zeros((5, 8))
    found[3, 2], found[1, 7], found[3, 0], found[4, 4] = 0.9, 0.8, 0.7, 0.6

    def chosen(ablate):
        return heads_of_share(parse_ablate(ablate), found.tolist())

    assert chosen("induction:5") == ((1, 7), (3, 2))
    assert (top := chosen("induction:5.1")) == ((1, 7), (3, 0), (3, 2))
    control = chosen("control:5.1")
    assert [head.layer for head in control] == [1, 3, 3]
    assert len({*top, *control}) == 6
    assert set(chosen("control:5")) < set(control) == set(chosen("control:5.1"))
    with pytest.raises(IclError, match="other heads in layer 0"):
        chosen("control:30")


@pytest.mark.parametrize("low", range(1, 8))
def test_a_control_has_only_heads_that_score_under_a_fifth(low):
    found = np.zeros((2, 8))
    found[1], found[1, 0], found[1, low] = 0.2, 0.9, 0.19
    assert heads_of_share(parse_ablate("control:1"), found.tolist()) == ((1, low),)
    with pytest.raises(IclError, match=r"2 other heads in layer 1 .* under 0\.2, and there are 1"):
        heads_of_share(parse_ablate("control:10"), found.tolist())


def test_the_chosen_heads_are_logged_and_in_the_model_info(tiny, caplog):
    whole = np.array(SharedPrefixLM(tiny, device=DEVICE).induction_scores())
    name = "L{}H{}".format(*np.unravel_index(whole.argmax(), whole.shape))
    info = SharedPrefixLM(tiny, ablate="induction:1", device=DEVICE).get_model_info()
    assert (info["ablated_heads"], info["ablation"]) == (name, "zero")
    assert f"ablates {name} (induction:1)" in caplog.text


@pytest.mark.parametrize(
    ("architecture", "arguments", "message"),
    [
        ("gpt2", {"ablate": "L0H0+L2H0+L1H4"}, r"no head L1H4\+L2H0.*L0H0 to L1H3"),
        ("gpt2", {"ablate": 5.1}, "as in L5H1"),
        ("gpt2", {"ablate": ""}, "as in L5H1"),
        ("gpt2", {"ablate": "induction:0"}, "above 0"),
        ("gpt2", {"ablate": "L0H0", "ablation": "noise"}, "zero or mean"),
        ("gpt2", {"ablation": "mean"}, "needs heads"),
        ("bloom", {"ablate": "L0H0"}, "attention interface"),
    ],
)
def test_refusals(tokenizer, architecture, arguments, message):
    with pytest.raises(IclError, match=message):
        SharedPrefixLM(tiny_model(architecture), tokenizer=tokenizer, **arguments)


def test_stock_hf_does_not_ignore_it(tiny):
    with pytest.raises(TypeError, match="ablate"):
        HFLM(tiny, ablate=ABLATE, device=DEVICE)


def test_a_cache_belongs_to_one_set_of_heads(tiny, tmp_path):
    def cached(**arguments):
        return CachingLM(SharedPrefixLM(tiny, device=DEVICE, **arguments), str(tmp_path / "cache"))

    assert list(scores(cached(ablate="L0H1+L1H0"))) == list(scores(cached(ablate="l1h0+L0H1")))
    for other in ({}, {"ablate": "L0H1"}):
        with pytest.raises(IclError, match="other weights or arguments"):
            cached(**other)
    with pytest.raises(IclError, match="Leave out --use_cache"):
        cached(ablate="L0H1+L1H0", ablation="mean")


def test_spellings_of_one_ablation_are_one_identity():
    def identity(**arguments):
        return str(model_identity("hf-icl", {"pretrained": "gpt2", **arguments}, {}))

    alike = [
        {identity(), identity(ablation="zero", task_vectors="vectors")},
        {identity(ablate="L5H1+L7H10"), identity(ablate="l7h10 + L05H1+L5H1", ablation="zero")},
        {identity(ablate="L5H1+L7H10", ablation="mean")},
        {identity(ablate="induction:10"), identity(ablate="induction:10.0%")},
        {identity(ablate="control:10")},
    ]
    assert len(set.union(*alike)) == len(alike)
    assert all(len(same) == 1 for same in alike)
