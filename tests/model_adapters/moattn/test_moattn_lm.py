"""`--model moattn`, and the prefix tree under momentum, on a GPU where there is one."""

import random
from pathlib import Path

import pytest
import torch
from lm_eval.api.model import CachingLM
from lm_eval.api.registry import get_model
from lm_eval.models.huggingface import HFLM
from peft import LoraConfig, get_peft_model

from helpers.against_hf import assert_same_as_hf, notices, random_pairs
from helpers.momentum import twin_of
from helpers.support import DEVICE, as_requests, evaluate, save, tiny_model, train_tokenizer
from icl_tasks.errors import IclError
from icl_tasks.harness.tokenizer import view_model
from model_adapters.architectures import last_feed_forward
from model_adapters.engine.sequences import TokenSequence
from model_adapters.engine.sizing import PassSize
from model_adapters.engine.tree_scorer import score_tree
from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.moattn import with_momentum
from model_adapters.moattn.lm import MoAttnLM

REQUESTS = as_requests(random_pairs(random.Random(0), count=8))


def scores(lm):
    return pytest.approx([score for score, _ in lm.loglikelihood(REQUESTS)], abs=1e-3)


def unshared(model, tokenizer):
    return [s for s, _ in HFLM(model.to(DEVICE), tokenizer=tokenizer).loglikelihood(REQUESTS)]


@pytest.fixture(scope="module")
def model():
    return with_momentum(tiny_model(window=300), 0.75).to(DEVICE)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory, model):
    return save(tmp_path_factory.mktemp("moattn"), model, train_tokenizer())


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize(
    ("eta", "pack_size", "batch_size"),
    [(0.9, None, 1), (0.5, 7, 3), (0, 50, 2), ("learned", None, 1), ("learned", 7, 3)],
)
def test_shared_equals_unshared(tokenizer, family, eta, pack_size, batch_size):
    model = twin_of(tiny_model(family), eta).to(DEVICE)
    requests = as_requests(random_pairs(random.Random(1), count=12))
    shared, plain = assert_same_as_hf(model, tokenizer, requests, pack_size, batch_size)
    assert shared < plain / 2
    assert last_feed_forward(model)


@pytest.mark.parametrize(
    "size", [PassSize(3, 2), PassSize(64, 3), PassSize(50, 7), PassSize(512, 16)]
)
@pytest.mark.parametrize("eta", [0.99, "learned"])
@torch.no_grad()
def test_deep_trees_across_chunks_packs_and_passes(size, eta):
    model, rng = twin_of(tiny_model("llama"), eta).to(DEVICE, torch.float64), random.Random(2)
    paths = [[1]]
    for _ in range(8 if size.pack < 10 else 40):
        stem = rng.choice(paths[-4:])
        grown = rng.choices(range(1, 4), k=rng.choice([2, 2, 5, 40, 150]))
        paths.append(
            stem[: rng.choice([0, len(stem), *rng.choices(range(len(stem)), k=4)])] + grown
        )
    paths = sorted(paths[1:])
    sequences = [
        TokenSequence(key, p, rng.randint(1, min(len(p) - 1, 9))) for key, p in enumerate(paths)
    ]
    found = {key: score for key, score, _ in score_tree(model, sequences, size)}
    for sequence in sequences:
        ids = torch.tensor([sequence.tokens], device=DEVICE)
        each = model(ids[:, :-1]).logits.log_softmax(-1).gather(2, ids[:, 1:, None])
        assert found[sequence.key] == pytest.approx(
            each[0, -sequence.count :].sum().item(), abs=1e-4
        )


def test_a_checkpoint_on_each_back_end(checkpoint, model, tokenizer, caplog):
    expected = unshared(model, tokenizer)
    lm = get_model("moattn").create_from_arg_string(f"pretrained={checkpoint},device={DEVICE}")
    assert scores(lm) == expected
    assert scores(MoAttnLM(Path(checkpoint), eta=0.75, device=DEVICE)) == expected
    assert scores(MoAttnLM(model, tokenizer=tokenizer)) == expected
    assert scores(SharedPrefixLM(checkpoint, device=DEVICE)) == expected
    assert scores(HFLM(checkpoint, device=DEVICE)) == expected
    assert not notices(caplog)


def test_our_tasks_run_and_record_eta(checkpoint):
    view = view_model({"pretrained": checkpoint})
    assert (view.window, view.window_is_certain) == (300, True)
    arguments = {"model_args": {"pretrained": checkpoint, "eta": 0.5}, "device": DEVICE, "limit": 2}
    results = evaluate("moattn", "icl_gold_labels_sample", {"pretrained": checkpoint}, **arguments)
    recorded = [
        results["config"][key] for key in ("moattn_eta", "moattn_checkpoint_eta", "icl_path")
    ]
    assert recorded == [0.5, 0.75, "tree"]


def test_another_eta_warns(checkpoint, model, tokenizer, caplog):
    expected = unshared(with_momentum(model, 0.25), tokenizer)
    assert scores(MoAttnLM(checkpoint, eta=0.25, device=DEVICE)) == expected
    assert scores(MoAttnLM(model, eta=0.25, tokenizer=tokenizer)) == expected
    assert notices(caplog) == 2 * ["moattn uses eta=0.25, but the model was trained with eta=0.75."]
    assert model.config.eta == 0.75


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_plain_checkpoint_needs_eta_and_warns(tmp_path, family, tokenizer, caplog):
    plain = tiny_model(family).to(DEVICE)
    expected = unshared(with_momentum(plain, 0.5), tokenizer)
    for source in (save(tmp_path, plain, tokenizer), plain):
        with pytest.raises(IclError, match="Add eta="):
            MoAttnLM(source, tokenizer=tokenizer, device=DEVICE)
        lm = MoAttnLM(source, eta=0.5, tokenizer=tokenizer, device=DEVICE)
        assert scores(lm) == expected
    assert notices(caplog) == 2 * [
        "moattn uses eta=0.5, but the model was trained without momentum."
    ]


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_learned_checkpoint_is_scored_with_its_parameters(tmp_path, family, tokenizer, caplog):
    model = twin_of(tiny_model(family), "learned")
    folder, expected = save(tmp_path, model, tokenizer), unshared(model, tokenizer)
    for more in ("", ",eta=learned"):
        lm = MoAttnLM.create_from_arg_string(f"pretrained={folder},device={DEVICE}{more}")
        assert scores(lm) == expected
        assert lm.get_model_info()["moattn_checkpoint_eta"] == "learned"
    assert not notices(caplog)
    fixed = unshared(with_momentum(tiny_model(family), 0.5), tokenizer)
    assert scores(MoAttnLM(folder, eta=0.5, device=DEVICE)) == fixed
    assert "trained with eta=learned" in notices(caplog)[0]


def test_learned_on_a_plain_checkpoint_is_seeded_and_warns(tiny, tokenizer, caplog):
    expected = unshared(with_momentum(tiny_model(), "learned"), tokenizer)
    for seed, source in enumerate((tiny, tiny_model().to(DEVICE))):
        torch.manual_seed(seed)
        lm = MoAttnLM(source, eta="learned", tokenizer=tokenizer, device=DEVICE)
        assert scores(lm) == expected
    assert sum("untrained, and drawn with seed 0" in notice for notice in notices(caplog)) == 2


def test_loading_arguments_reach_the_model(checkpoint):
    given = {"dtype": "bfloat16", "attn_implementation": "eager", "layer_norm_epsilon": 0.5}
    loaded = MoAttnLM(checkpoint, device=DEVICE, **given).model
    assert (loaded.dtype, loaded.config._attn_implementation) == (torch.bfloat16, "eager")
    assert loaded.transformer.ln_f.eps == 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"eta": 1}, "eta must be"),
        ({"eta": "high"}, "eta must be"),
        ({"pretrained": None}, "Add pretrained="),
        ({"gguf_file": "model.gguf"}, "gguf_file="),
        ({"backend": "seq2seq"}, "backend="),
    ],
)
def test_bad_arguments(checkpoint, arguments, message):
    with pytest.raises(IclError, match=message):
        MoAttnLM(**{"pretrained": checkpoint} | arguments)


def test_another_family_is_refused(tmp_path, tokenizer):
    with pytest.raises(IclError, match="not for mistral"):
        MoAttnLM(save(tmp_path, tiny_model("mistral"), tokenizer), device=DEVICE)


def test_a_cache_belongs_to_one_eta(checkpoint, tmp_path):
    def cached(eta):
        return CachingLM(MoAttnLM(checkpoint, eta=eta, device=DEVICE), str(tmp_path / "cache.db"))

    cached(None)
    cached(0.75)
    with pytest.raises(IclError, match="Give --use_cache a new path"):
        cached(0.5)


@pytest.mark.parametrize("eta", [0.9, "learned"])
def test_a_lora_adapter_takes_the_tree(tokenizer, eta):
    lora = LoraConfig(target_modules=["v_proj", "o_proj"], init_lora_weights=False)
    adapted = get_peft_model(with_momentum(tiny_model("llama"), eta), lora).to(DEVICE)
    lm = MoAttnLM(adapted, tokenizer=tokenizer)
    assert scores(lm) == unshared(adapted, tokenizer)
    assert lm.route.path == "tree"


@torch.no_grad()
def test_generation_and_rolling_likelihood(checkpoint, model, tokenizer):
    lm = MoAttnLM(checkpoint, device=DEVICE, batch_size=2)
    texts, greedy, sums = ["the film", "So it was a long and very good film, and"], [], []
    for text in texts:
        ids = torch.tensor([tokenizer.encode(text)], device=DEVICE)
        made = model.generate(ids, max_new_tokens=5, use_cache=False, pad_token_id=0)
        greedy.append(tokenizer.decode(made[0, ids.shape[1] :], skip_special_tokens=True))
        started = torch.nn.functional.pad(ids, (1, 0))
        sums.append(-model(started, labels=started).loss.item() * ids.shape[1])
    settings = {"until": ["never"], "max_gen_toks": 5}
    assert (
        lm.generate_until(as_requests([(t, settings) for t in texts], "generate_until")) == greedy
    )
    rolling = lm.loglikelihood_rolling(as_requests([(t,) for t in texts], "loglikelihood_rolling"))
    assert rolling == pytest.approx(sums, abs=1e-3)
