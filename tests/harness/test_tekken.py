"""A Mistral chat reaches the model as the ids that mistral-common gives it."""

import json
from base64 import b64encode

import pytest
from lm_eval.models.huggingface import HFLM
from transformers import AutoTokenizer

import icl_tasks
from helpers.support import as_requests, evaluate, tiny_model
from icl_tasks.errors import IclError
from icl_tasks.harness.chat import spells_out_control_tokens
from icl_tasks.harness.tokenizer import view_model
from model_adapters.hf_icl import SharedPrefixLM

tekken = pytest.importorskip("mistral_common.tokens.tokenizers.tekken")

TASK = "icl_no_demos_sample"
CHAT = [
    {"role": "system", "content": "Name the mood."},
    {"role": "user", "content": "the film was good.\n"},
    {"role": "assistant", "content": "positive"},
    {"role": "user", "content": "the café, 差"},
]


@pytest.fixture(params=["v3", "v7", "v13"])
def folder(request, tmp_path):
    pieces = [*(bytes([n]) for n in range(256)), b"th", b"the", b" the", b"ve", b"ive"]
    vocabulary = [
        {"rank": rank, "token_bytes": b64encode(piece).decode(), "token_str": None}
        for rank, piece in enumerate(pieces)
    ]
    special = list(tekken.Tekkenizer.DEPRECATED_SPECIAL_TOKENS)
    special += [
        {"rank": len(special) + n, "token_str": token, "is_control": True}
        for n, token in enumerate(["[ARGS]", "[CALL_ID]"])
    ]
    config = {
        "pattern": r" ?\p{L}+| ?[^\s\p{L}]+|\s+",
        "num_vocab_tokens": len(pieces),
        "default_vocab_size": len(pieces) + 30,
        "default_num_special_tokens": 30,
        "version": request.param,
    }
    content = {"config": config, "vocab": vocabulary, "special_tokens": special}
    (tmp_path / "tekken.json").write_text(json.dumps(content))
    (tmp_path / "chat_template.jinja").write_text("which mistral-common does not read")
    tiny_model("mistral", bos_token_id=1, eos_token_id=2).save_pretrained(tmp_path)
    return str(tmp_path)


def test_the_back_end_and_the_task_find_mistral_commons_ids(folder):
    native, lm = AutoTokenizer.from_pretrained(folder), SharedPrefixLM(folder, device="cpu")
    assert spells_out_control_tokens(native)
    expected = native.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
    ours = view_model({"pretrained": folder}).tokenizer
    assert list(ours.encode(ours.render_chat(CHAT, True), special=True)) == expected

    seen, text = [], lm.apply_chat_template(CHAT)
    embedding = lm.model.get_input_embeddings()
    with embedding.register_forward_pre_hook(lambda _, given: seen.append(given[0][0].tolist())):
        lm.loglikelihood(as_requests([(text, "a")]))
        lm.generate_until(as_requests([(text, {"max_gen_toks": 1})], "generate_until"))
    assert seen == [expected, expected]

    plain = CHAT[1]["content"]
    assert lm.tok_encode(plain) == list(ours.encode(plain, special=True)) == native.encode(plain)


def test_a_callers_tokenizer_gives_the_same_scores(folder):
    def scores(model, tokenizer=None):
        flags = {"num_fewshot": 2, "limit": 1, "apply_chat_template": True, "icl_seeds": [1]}
        return icl_tasks.evaluate(
            model, "icl_gold_labels_sample", tokenizer=tokenizer, **flags
        ).scores

    native = AutoTokenizer.from_pretrained(folder)
    lm = SharedPrefixLM(folder, tokenizer=native, device="cpu")
    assert scores(folder, native) == scores(lm) == scores(folder)


def test_stock_hf_is_refused_only_in_a_chat(folder):
    def run(**flags):
        return evaluate(HFLM(folder, device="cpu"), TASK, {"pretrained": folder}, limit=1, **flags)

    assert "acc,none" in run()["results"][TASK]
    with pytest.raises(IclError, match=r"spells out this model's control tokens.*hf-icl"):
        run(apply_chat_template=True)
